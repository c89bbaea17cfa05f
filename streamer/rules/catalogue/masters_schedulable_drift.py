"""On OpenShift, a master disagrees with `mastersSchedulable`.

When it is false, no master should have the worker label. When it is true, every master should have that label and no
guard. The machine-config operator normally sees to both, so drift means that it is down, or older than 4.6, or that
something keeps undoing its work.

Severity: warning.

Remedy: make the label and the taint what the operator would make them, and find out why it did not.
"""

from msgspec.structs import replace

from streamer.model.differences import label_aspects
from streamer.model.violations import Cause, latest
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import WORKER
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Scope
from streamer.rules.blame import taint_aspects


class Drift(OnMasters, Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node", "Scheduler")

    def holds(self, cluster: Cluster, master: NodeFacts) -> bool:
        if cluster.scheduler is None:
            return False
        worker = WORKER in master.node.labels
        return (not worker or bool(master.guards)) if cluster.scheduler.masters_schedulable else worker

    def cause(self, cluster: Cluster, master: NodeFacts) -> Cause | None:
        guards = master.guards if cluster.scheduler and cluster.scheduler.masters_schedulable else ()
        return latest(
            cluster.change(master.node, "role", *label_aspects([WORKER]), *taint_aspects(guards)),
            cluster.change(cluster.scheduler, "mastersSchedulable"),
        )

    def describe(self, cluster: Cluster, master: NodeFacts) -> Finding:
        schedulable = bool(cluster.scheduler and cluster.scheduler.masters_schedulable)
        if schedulable:
            labelled = replace(master.node, labels=master.node.labels | {WORKER: ""})
            lasting = tuple(taint for taint in master.lasting if taint not in master.guards)
            after = replace(master, node=labelled, lasting=lasting, converged=True)
            faults = []
            steps = remedies.keep_daemonsets(cluster, master, after)
            if WORKER not in master.node.labels:
                faults.append(f"lacks the label {WORKER}")
                steps.append(remedies.label(master, {WORKER: ""}))
            if master.guards:
                faults.append(f"still has the taint {', '.join(map(str, master.guards))}")
                steps.append(remedies.untaint(master, master.guards))
        else:
            faults = [f"has the label {WORKER}"]
            steps = [remedies.kubectl("label", "node", master.name, f"{WORKER}-")]
        setting = f"mastersSchedulable is {str(schedulable).lower()}"
        advice = "The machine-config operator should have done this: check that it runs. It undoes the opposite edit."
        return Finding(
            "warning",
            f"Masters do not match the policy: {setting}",
            f"{setting}, but master {master.name} {' and '.join(faults)}.",
            remedies.steps(*steps, remedies.note(advice)),
        )
