"""A workload meant for masters spells their role differently than they do.

`master`, `control-plane` and `controlplane`, with the value `""` or `"true"`, all mean the same, yet match only
themselves. Reported for a DaemonSet kept off a master, and for a Pending pod that fits no node, when it names a role
key and would fit once both sides used one spelling.

Severity: warning.

Remedy: have the workload accept the spelling that the masters use. On OpenShift, which never sets a control-plane
taint, remove that taint instead.
"""

from msgspec.structs import replace

from streamer.model.labels import selects
from streamer.model.objects import Placement, Pod, Requirement, Taint, Term
from streamer.model.steps import Remedy
from streamer.model.violations import Cause
from streamer.policy import roles
from streamer.policy.nodes import NodeFacts
from streamer.rules import machines, remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Pair, Scope
from streamer.rules.blame import own_change, shut_out_by
from streamer.rules.daemons import misspells_role
from streamer.rules.questions import group_of, master_accepts_respelled, stranded_by_spelling
from streamer.rules.wording import pod_family, pod_title
from streamer.scheduling.fit import labels_match, refusal_ever
from streamer.scheduling.taints import untolerated

EXPLAINS = ("pod-fits-no-node",)


def _spelling(master: NodeFacts) -> str:
    labels = [f'{key}="{master.node.labels[key]}"' for key in roles.role_labels(master.node)]
    taints = [str(taint) for taint in master.lasting if taint.key in roles.ROLE_KEYS]
    return (
        f"{master.name} is labelled {', '.join(labels) or 'with no role'} and tainted "
        f"{', '.join(taints) or 'with none'}"
    )


def _accepting_every_spelling(cluster: Cluster, template: Placement) -> Placement:
    """Each wish for a role label becomes one affinity term per role key that the masters carry."""
    keys = sorted({key for master in cluster.masters() for key in roles.role_labels(master.node)})
    selector = tuple(pair for pair in template.selector if pair[0] not in roles.ROLE_KEYS)
    terms: list[Term] = []
    for term in template.affinity or (Term(),):
        kept = tuple(r for r in term.expressions if r.key not in roles.ROLE_KEYS or r.operator not in ("In", "Exists"))
        if kept == term.expressions and selector == template.selector:
            terms.append(term)
        else:
            terms += [replace(term, expressions=(*kept, Requirement(key, "Exists"))) for key in keys]
    return replace(template, selector=selector, affinity=tuple(terms))


def _daemonset_remedy(cluster: Cluster, pair: Pair) -> Remedy:
    master = pair.node
    wanted = pair.daemon.obj.placement
    blocking = untolerated(pair.daemon.placement, master.lasting)
    steps = []
    if cluster.scheduler and (alien := [taint for taint in blocking if taint.key != roles.MASTER]):
        if master.dedicated and not any(guard.key == roles.MASTER for guard in master.guards):
            steps.append(remedies.taint(master, [Taint(roles.MASTER, "NoSchedule")]))
        steps.append(machines.untaint(cluster, master, alien))
        blocking = tuple(taint for taint in blocking if taint not in alien)
    wanted = remedies.tolerating(wanted, blocking)
    if not labels_match(wanted, master):
        wanted = _accepting_every_spelling(cluster, wanted)
    if wanted != pair.daemon.obj.placement:
        steps.append(remedies.patch(pair.daemon.obj, wanted))
    if not selects(pair.daemon.namespace_filter, master.node.labels):
        steps.append(remedies.note(f"Respell the node selector annotation of namespace {pair.daemon.obj.namespace}."))
    return remedies.steps(*steps)


class DaemonSetMismatch(OnMasters, Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet")

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        return misspells_role(pair.daemon, pair.node)

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return shut_out_by(cluster, pair)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        named = ", ".join(roles.named_role_keys(pair.daemon.placement))
        return Finding(
            "warning",
            f"{pair.daemon.title} spells the role of the masters differently",
            f"{pair.daemon.title} is kept off master {pair.node.name} because {pair.refusal}. It names {named}, "
            f"while {_spelling(pair.node)}.",
            _daemonset_remedy(cluster, pair),
            group=group_of(pair.daemon.obj),
        )


class PodMismatch(Check[Pod]):
    scope = Scope.PENDING_POD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return stranded_by_spelling(cluster, pod)

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return own_change(cluster, pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        master = next(master for master in cluster.masters() if master_accepts_respelled(pod.placement, master))
        wishes = [f"tolerate {taint}" for taint in untolerated(pod.placement, master.lasting)]
        if not labels_match(pod.placement, master):
            wishes += [f"select {key}={master.node.labels[key]}" for key in roles.role_labels(master.node)[:1]]
        return Finding(
            "warning",
            f"{pod_family(pod)} spell the role of the masters differently",
            f"{pod_title(pod)} fits no node. It would fit master {master.name}, but "
            f"{refusal_ever(pod.placement, master)}. It names "
            f"{', '.join(roles.named_role_keys(pod.placement))}, while {_spelling(master)}.",
            remedies.steps(remedies.note(f"First change its manifest to {' and '.join(wishes)}"), remedies.delete(pod)),
            group=group_of(pod),
        )
