"""Why no node accepts a placement: what stands in the way, the change that put it there, and the nearest miss."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from streamer.model.differences import Difference
from streamer.model.labels import format_pairs
from streamer.model.objects import ARCH, OS, Object, Placement, Pod, Taint
from streamer.model.text import count, some
from streamer.model.violations import Cause, latest
from streamer.policy.inferred import ROLE
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Cluster
from streamer.rules.blame import imposed_change, label_aspects, own_change, taint_aspects
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.fit import accepts, labels_match, refusal_ever
from streamer.scheduling.judge import Refusal
from streamer.scheduling.taints import untolerated

_REASONS_SHOWN = 4
_BETA = {
    OS: "beta.kubernetes.io/os",
    ARCH: "beta.kubernetes.io/arch",
    "node.kubernetes.io/instance-type": "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone": "failure-domain.beta.kubernetes.io/zone",
    "topology.kubernetes.io/region": "failure-domain.beta.kubernetes.io/region",
}
_OTHER_SPELLING = _BETA | {beta: stable for stable, beta in _BETA.items()}


class Stranded(NamedTuple):
    reasons: str  # what each node holds against it
    tainted: NodeFacts | None  # a node on which only taints are in the way
    cause: Cause | None  # among the changes to nodes
    near_miss: str = ""  # a sentence, with a space ahead of it
    relabel: str = ""  # the step that would mend the near miss


def why_stranded(cluster: Cluster, placement: Placement) -> Stranded:
    return cluster.survey(_survey, placement)


def cause_for(cluster: Cluster, obj: Object, placement: Placement) -> Cause | None:
    """A pod that is made after its nodes have changed is a victim, and its creation is no cause."""
    found = why_stranded(cluster, placement)
    if isinstance(obj, Pod) and found.cause and (found.near_miss or obj.owner):
        workload = cluster.workload_of(obj)
        return latest(found.cause, cluster.change(workload, "template"), imposed_change(cluster, obj.namespace))
    return latest(found.cause, own_change(cluster, obj))


def _survey(cluster: Cluster, placement: Placement) -> Stranded:
    refusing: dict[Refusal, list[NodeFacts]] = {}
    for node in sorted(cluster.nodes(), key=lambda node: node.name):
        if refused := refusal_ever(placement, node):
            refusing.setdefault(refused, []).append(node)
    ranked = sorted(refusing.items(), key=lambda item: (item[0].by != "taint", -len(item[1]), str(item[0])))
    reasons = "; ".join(f"on {_where(nodes)}, {why}" for why, nodes in ranked[:_REASONS_SHOWN])
    tainted = [node for why, nodes in ranked if why.by == "taint" for node in nodes]
    added = (cluster.change(n.node, *taint_aspects(untolerated(placement, n.lasting))) for n in tainted)
    found = Stranded(
        reasons or "the cluster shows no node",
        min(tainted, key=lambda node: node.master, default=None),
        latest(*(cause for cause in added if cause and cause.verb == "update")),
    )
    return _lost_node(cluster, placement, found) or _respelled(placement, refusing, found) or found


def _where(nodes: list[NodeFacts]) -> str:
    noun = "master" if all(node.master for node in nodes) else "node"
    return nodes[0].name if len(nodes) == 1 else count(len(nodes), noun)


def _lost_node(cluster: Cluster, placement: Placement, found: Stranded) -> Stranded | None:
    if (former := cluster.last_node(placement)) is None:
        return None
    name, had, now = former.node.name, former.node.labels, cluster.node(former.node.name)
    keys = sorted(label_keys(placement))
    if now is None:
        wanted = format_pairs(tuple((key, had[key]) for key in keys if key in had))
        advice = f"Bring back a node like {name}{wanted and ', or label another '}{wanted}."
        return found._replace(
            cause=latest(found.cause, cluster.deletion("Node", "", name)),
            near_miss=f" The last node that accepted it, {name}, was deleted.",
            relabel=remedies.steps(remedies.kubectl("get", "nodes", "--show-labels"), remedies.note(advice)),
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
    edits = [f"{key}={had[key]}" if key in had else f"{key}-" for key in changed]
    return found._replace(
        cause=latest(found.cause, cause),
        near_miss=f" {name} accepted it, but {told}.",
        relabel=remedies.kubectl("label", "node", name, *edits, "--overwrite"),
    )


def _respelled(placement: Placement, refusing: Mapping[Refusal, list[NodeFacts]], found: Stranded) -> Stranded | None:
    spellings = {key: _OTHER_SPELLING[key] for key in sorted(label_keys(placement)) if key in _OTHER_SPELLING}
    if not spellings:
        return None
    near: list[tuple[NodeFacts, dict[str, str]]] = []
    for node in chain.from_iterable(refusing.values()):
        labels = node.node.labels
        added = {key: labels[other] for key, other in spellings.items() if key not in labels and other in labels}
        if added and accepts(placement, node.with_labels(labels | added)):
            near.append((node, added))
    if not near:
        return None
    (node, added), names = near[0], some((node.name for node, _ in near), 3)
    others = format_pairs(tuple((spellings[key], value) for key, value in added.items()))
    advice = f"Or change its manifest to select {others}, which the nodes do carry."
    return found._replace(
        near_miss=f" The label is spelled {others} on {names}.",
        relabel=remedies.steps(remedies.label(node, added), remedies.note(advice)),
    )


def way_out(placement: Placement, found: Stranded) -> str:
    """The steps that would give it a node. A guard is never offered for removal."""
    if found.relabel:
        return found.relabel
    if found.tainted is None:
        advice = "Correct the selector or affinity in its manifest, or label a node to match."
        return remedies.steps(remedies.kubectl("get", "nodes", "--show-labels"), remedies.note(advice))
    node, blocking = found.tainted, untolerated(placement, found.tainted.lasting)
    guards = {guard for standing in node.pools for guard in standing.guards}
    if node.master and not any(taint in guards or taint.key.startswith(ROLE) for taint in blocking):
        return remedies.untaint(node, blocking)
    advice = f"If it belongs on {node.name}, make its manifest tolerate {_listed(blocking)}. If not, add a node for it."
    return remedies.steps(remedies.kubectl("describe", "node", node.name), remedies.note(advice))


def _listed(taints: Iterable[Taint]) -> str:
    return ", ".join(map(str, taints))
