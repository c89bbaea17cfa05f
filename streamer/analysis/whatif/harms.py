"""The words for what a change would do, beyond what the rules say of a cluster that exists."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from streamer.analysis.whatif.controllers import CoverageChange
from streamer.analysis.whatif.trials import Trial
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import DaemonSet, Pod
from streamer.model.snapshot import Key
from streamer.model.text import some
from streamer.model.violations import Finding, Subject, Violation, stable_id
from streamer.rules.daemons import eligible
from streamer.rules.questions import group_of
from streamer.rules.remedies import note
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import admitted, clashes


class Harm(NamedTuple):
    rule: str
    subject: Subject
    node: str
    finding: Finding


def about_workload(violation: Violation, workload: Key) -> Violation:
    """A trial pod's violation, told of the workload that would make such a pod."""
    kind, namespace, name = workload
    title = f"{kind} {namespace}/{name}"
    return replace(
        violation,
        id=stable_id(violation.cluster, violation.rule, title, violation.node),
        subject=Subject(kind, namespace, name),
        remedy=note(f"Change the placement of {title}, or the nodes, before this is applied."),
    )


def pod_lost(pod: Pod) -> Harm:
    finding = Finding(
        "warning",
        "Pods that have no controller would be lost",
        f"Pod {pod.namespace}/{pod.name} would be evicted from {pod.node}, and has no controller to make it again.",
        note("Keep its manifest, and create it again afterwards."),
    )
    return Harm("pod-lost", Subject("Pod", pod.namespace, pod.name, pod.uid), pod.node, finding)


def nodes_lost(before: ClusterState, daemonset: DaemonSet, change: CoverageChange) -> Iterator[Harm]:
    title = f"DaemonSet {daemonset.namespace}/{daemonset.name}"
    for node, why in change.lost.items():
        if before.pods.runs(daemonset, node):
            finding = Finding(
                "warning",
                f"{title} would lose nodes",
                f"{title} has a pod on {node}, and would no longer be eligible for it, because {why}.",
                note("Keep it eligible or, if this is meant, add an exception for daemonset-loses-nodes."),
                group=group_of(daemonset),
            )
            subject = Subject("DaemonSet", daemonset.namespace, daemonset.name, daemonset.uid)
            yield Harm("daemonset-loses-nodes", subject, node, finding)


def unplaced(state: ClusterState, trial: Trial) -> Iterator[Harm]:
    """Says why a workload lands nowhere, where its waiting pod would not show the reason to a rule."""
    kind, namespace, name = trial.workload
    title, subject, imposed = f"{kind} {namespace}/{name}", Subject(kind, namespace, name), state.imposed(namespace)
    if imposed and clashes(trial.placement, imposed.selector):
        if kind not in ("Deployment", "StatefulSet"):  # the rule itself speaks of those
            message = f"The nodeSelector of {title} conflicts with {imposed}, so admission would refuse it."
            advice = note("Take that key out of its nodeSelector, or move it to another namespace.")
            finding = Finding("warning", f"Admission refuses the pods of {title}", message, advice, trial.workload)
            yield Harm("default-selector-conflict", subject, "", finding)
        return
    placement = admitted(trial.placement, imposed)
    closed = sorted(name for name in state.search.candidates(placement) if accepts(placement, state.nodes[name]))
    if closed:
        finding = Finding(
            "warning",
            f"Pods of {title} would have nowhere to go",
            f"Each node that accepts {title} would be drained, or takes no pods just now: {some(closed)}.",
            note("Change fewer of them at a time, or first add a node that accepts it."),
            group=trial.workload,
        )
        yield Harm("pod-fits-no-node", subject, "", finding)


def runs_nowhere(before: ClusterState, after: ClusterState, daemonset: DaemonSet) -> Iterator[Harm]:
    """Reports a new or edited DaemonSet that no node accepts. The rule itself lets one wait for a pool at zero."""
    old, new = (state.daemons.get((daemonset.namespace, daemonset.name)) for state in (before, after))
    if new is None or (old and old.placement == new.placement) or not after.all_nodes_known:
        return
    if not after.search.ask((eligible, new)) and (old is None or before.search.ask((eligible, old))):
        reasons = some({str(new.refusal(node)) for node in after.nodes.values()}, 3)
        advice = note("Correct its selector, affinity or tolerations. If its pool is at zero, add an exception.")
        finding = Finding(
            "warning",
            f"{new.title} runs nowhere",
            f"{new.title} would be eligible for no node: {reasons}.",
            advice,
            group_of(daemonset),
        )
        yield Harm(
            "daemonset-runs-nowhere",
            Subject("DaemonSet", daemonset.namespace, daemonset.name, daemonset.uid),
            "",
            finding,
        )
