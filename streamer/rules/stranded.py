"""Why no node accepts a placement: what stands in the way, and the change that put it there."""

from collections.abc import Mapping
from typing import NamedTuple

from streamer.model.differences import Difference, label_aspects
from streamer.model.labels import format_pairs
from streamer.model.objects import ARCH, OS, Object, Placement, Pod, Taint
from streamer.model.steps import Remedy
from streamer.model.text import count, some
from streamer.model.violations import Cause, latest
from streamer.policy.inferred import ROLE
from streamer.policy.nodes import NodeFacts
from streamer.rules import machines, remedies
from streamer.rules.api import Cluster
from streamer.rules.blame import imposed_change, own_change
from streamer.rules.relabelling import relabel_if_harmless
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.filters.taint_toleration import Untolerated
from streamer.scheduling.fit import accepts, labels_match, refused_ever
from streamer.scheduling.judge import Host, Refused
from streamer.scheduling.node_sets import NodeSet, NodeSets, union
from streamer.scheduling.pod_request import Needs
from streamer.scheduling.taints import CORDON, untolerated

_REASONS_SHOWN = 4
_BY_LABELS = ("selector", "affinity", "node-name")
_BETA = {
    OS: "beta.kubernetes.io/os",
    ARCH: "beta.kubernetes.io/arch",
    "node.kubernetes.io/instance-type": "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone": "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region": "failure-domain.beta.kubernetes.io/region",
}
_OTHER_SPELLING = _BETA | {beta: stable for stable, beta in _BETA.items()}


class Relabelling(NamedTuple):
    """The edit of one node's labels after which it would accept the pod."""

    node: str
    labels: Mapping[str, str | None]  # None takes a label off


class Stranded(NamedTuple):
    reasons: str  # what each node holds against it
    cause: Cause | None  # among the changes to nodes
    near_miss: str = ""  # a sentence about a node that once accepted it, with a space ahead of it
    relabelling: Relabelling | None = None  # it would bring that node back, but the policy has not been asked yet
    advice: Remedy = ()  # what else would


def why_stranded(cluster: Cluster, wish: Needs | Placement) -> Stranded:
    return cluster.survey(_survey, Needs.of(wish))


def cause_for(cluster: Cluster, obj: Object, wish: Needs | Placement) -> Cause | None:
    """Finds the change that left the object with no node. A pod made after its nodes changed is only a victim."""
    found = why_stranded(cluster, wish)
    if isinstance(obj, Pod) and obj.owner:
        template = cluster.change(cluster.workload_of(obj), "template")
        if changed := latest(found.cause, template):
            return latest(changed, imposed_change(cluster, obj.namespace))
    elif isinstance(obj, Pod) and found.cause and found.near_miss:
        return latest(found.cause, imposed_change(cluster, obj.namespace))
    return latest(found.cause, own_change(cluster, obj))


def _first_refusals(needs: Needs, nodes: NodeSets) -> Refused:
    left = nodes.all
    refused = {}
    for refusal, members in refused_ever(needs, nodes).items():
        if members & left:
            refused[refusal] = members & left
            left = left & ~members
    return refused


def _is_master(node: Host) -> bool:
    return isinstance(node, NodeFacts) and node.master


def last_tainting(cluster: Cluster, about: tuple[NodeSet, tuple[Taint, ...]]) -> Cause | None:
    """A survey: the latest change that put one of these taints, or its cordon, on one of these nodes."""
    members, taints = about
    aspects = ["cordon" if taint == CORDON else taint.aspect for taint in taints]
    added = (cluster.change(host.node, *aspects) for host in cluster.node_sets().hosts_in(members))
    return latest(*(cause for cause in added if cause and cause.verb == "update"))


def _survey(cluster: Cluster, needs: Needs) -> Stranded:
    nodes = cluster.node_sets()
    refused = _first_refusals(needs, nodes)
    masters = nodes.grouped(_is_master).get(True, 0)
    # A node that a later filter refuses has passed the earlier ones, so its reason tells more.
    told = sorted(refused.items(), key=lambda item: (item[0].by in _BY_LABELS, -item[1].bit_count(), str(item[0])))
    reasons = "; ".join(f"on {_where(members, nodes, masters)}, {why}" for why, members in told[:_REASONS_SHOWN])
    tainted = [(members, why.taints) for why, members in told if isinstance(why, Untolerated)]
    cause = latest(*(cluster.survey(last_tainting, each) for each in tainted))
    found = Stranded(reasons or "the cluster shows no node", cause)
    return _lost_node(cluster, needs, found) or _respelled(cluster, needs, found) or found


def _where(members: NodeSet, nodes: NodeSets, masters: NodeSet) -> str:
    if members.bit_count() == 1:
        return nodes.first(members).name
    return count(members.bit_count(), "node" if members & ~masters else "master")


def _lost_node(cluster: Cluster, needs: Needs, found: Stranded) -> Stranded | None:
    if (former := cluster.last_node(needs.nameless())) is None:
        return None
    placement = needs.placement
    name = former.node.name
    had = former.node.labels
    now = cluster.node(former.node.name)
    keys = sorted(label_keys(placement))
    if now is None:
        movable = all(map(cluster.policy.may_label, keys))
        wanted = format_pairs(tuple((key, had[key]) for key in keys if key in had and movable))
        advice = f"Bring back a node like {name}{wanted and ', or label another '}{wanted}."
        return found._replace(
            cause=latest(found.cause, cluster.deletion("Node", "", name)),
            near_miss=f" The last node that accepted it, {name}, was deleted.",
            advice=remedies.steps(remedies.kubectl("get", "nodes", "--show-labels"), remedies.note(advice)),
        )
    changed = [key for key in keys if had.get(key) != now.node.labels.get(key)]
    if not changed or labels_match(placement, now):
        return None
    lost = format_pairs(tuple((key, had[key]) for key in changed if key in had))
    cause = cluster.change(now.node, *label_aspects(changed))
    told = f"has lost the label {lost}" if lost else f"has gained the label {changed[0]}"
    if cause and cause.verb == "create":
        told = f"came back {f'without the label {lost}' if lost else f'with the label {changed[0]}'}"
        cause = cause.about([Difference("returned", old=lost) if lost else Difference("returned", new=changed[0])])
    return found._replace(
        cause=latest(found.cause, cause),
        near_miss=f" {name} accepted it, but {told}.",
        relabelling=Relabelling(name, {key: had.get(key) for key in changed}),
    )


def _respelled(cluster: Cluster, needs: Needs, found: Stranded) -> Stranded | None:
    placement = needs.placement
    nodes = cluster.node_sets()
    spellings = {key: _OTHER_SPELLING[key] for key in sorted(label_keys(placement)) if key in _OTHER_SPELLING}
    if not spellings:
        return None
    near: list[tuple[Host, dict[str, str]]] = []
    misspelled = union(nodes.with_label(other) & ~nodes.with_label(key) for key, other in spellings.items())
    for node in nodes.hosts_in(misspelled):
        labels = node.node.labels
        added = {key: labels[other] for key, other in spellings.items() if key not in labels and other in labels}
        if accepts(needs, node.with_labels(labels | added)):
            near.append((node, added))
    if not near:
        return None
    node, added = near[0]
    names = some((node.name for node, _ in near), 3)
    others = format_pairs(tuple((spellings[key], value) for key, value in added.items()))
    advice = f"Or change its manifest to select {others}, which the nodes do carry."
    return found._replace(
        near_miss=f" The label is spelled {others} on {names}.",
        relabelling=Relabelling(node.name, added),
        advice=remedies.note(advice),
    )


def mend_its_node(cluster: Cluster, pod: Pod, found: Stranded) -> Remedy:
    """Returns the steps that bring back the node that once accepted the pod, or none if they would do harm."""
    if found.relabelling is None:
        return found.advice
    steps = relabel_if_harmless(cluster, pod, *found.relabelling)
    return remedies.steps(steps, found.advice) if steps else ()


def way_out(cluster: Cluster, pod: Pod, found: Stranded) -> Remedy:
    """Returns the steps that would give the pod a node. A guard is never offered for removal."""
    if mend := mend_its_node(cluster, pod, found):
        return mend
    why = cluster.why(pod)
    fix = why.nearest
    node = cluster.node(fix.node) if fix else None
    if fix is None or node is None:
        return remedies.steps(remedies.kubectl("get", "nodes"), remedies.note("Add a node that accepts it."))
    blocking = untolerated(pod.placement, node.lasting)
    guards = {guard for membership in node.pools for guard in membership.guards}
    foreign = not any(taint in guards or taint.key.startswith(ROLE) for taint in blocking)
    if node.master and blocking and foreign and len(fix.refusals) == 1:
        return machines.untaint(cluster, node, blocking)
    return remedies.steps(remedies.kubectl("describe", "node", node.name), remedies.note(why.advice))
