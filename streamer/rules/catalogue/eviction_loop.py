"""A workload's pods are evicted from a node, and put back on it, without end.

Its template tolerates a lasting `NoExecute` taint for a limited time only. The scheduler pays no heed to that limit, so
it picks the node again as soon as the time is up. This is one violation, however many pods come and go.

It also opens when a workload's pods have been evicted or preempted five times within an hour, from nodes that stay in
service. A drain is no loop, and nor is one sweep that takes several pods at once.

Severity: warning.

Remedy: take the toleration out, so that the pods stay away. If they would then fit nowhere, or are confined to
that pool, take out its limit. For repeated evictions, `streamer explain` says who makes them.
"""

from msgspec.structs import replace

from streamer.model.departures import Going
from streamer.model.differences import label_aspects
from streamer.model.objects import Deployment, Placement, StatefulSet
from streamer.model.text import some
from streamer.model.times import HOUR, MINUTE, SECOND
from streamer.model.violations import Cause, latest
from streamer.policy.matching import matches
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.blame import own_change
from streamer.rules.questions import group_of
from streamer.rules.wording import workload_title
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.fit import accepts
from streamer.scheduling.next_pod import next_pod
from streamer.scheduling.taints import covers, eviction_delay

_TURNS = 5


def _evicts_again(placement: Placement, node: NodeFacts) -> bool:
    return eviction_delay(placement, node.lasting) is not None and accepts(placement, node)


def _evicting(cluster: Cluster, placement: Placement) -> list[NodeFacts]:
    return sorted((node for node in cluster.nodes() if _evicts_again(placement, node)), key=lambda node: node.name)


def _placement(cluster: Cluster, workload: Deployment | StatefulSet) -> Placement:
    return next_pod(workload, cluster).placement


def _confined_there(cluster: Cluster, workload: Deployment | StatefulSet, nodes: list[NodeFacts]) -> bool:
    pod = next_pod(workload, cluster)
    return any(
        matches(entry, pod, cluster.namespace(pod.namespace)) and any(node.membership(pool) for node in nodes)
        for pool, entry in cluster.policy.confined(pod.namespace)
    )


def _loops_by_a_taint(cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
    limited = any(toleration.seconds is not None for toleration in workload.placement.tolerations)
    return limited and cluster.any_node(_evicts_again, _placement(cluster, workload))


def _turns(cluster: Cluster, workload: Deployment | StatefulSet) -> list[Going]:
    """Returns the last hour's evictions and preemptions, if they are enough to make a loop."""
    turns: list[Going] = []
    for going in cluster.departures(workload):
        if going.was_pushed_out and not cluster.passed(going.time + HOUR):
            same_sweep = turns and going.created < turns[-1].time - SECOND and going.time - turns[-1].time < MINUTE
            if not same_sweep:
                turns.append(going)
    return turns if len(turns) >= _TURNS else []


def _evicted_again_and_again(workload: Deployment | StatefulSet, turns: list[Going]) -> Finding:
    title = workload_title(workload)
    last = turns[-1]
    return Finding(
        "warning",
        f"Pods of {title} are evicted again and again",
        f"{title} has lost pods {len(turns)} times within an hour, from nodes that stay in service. The last, "
        f"{last.pod.name} on {last.node}, {last.words}.",
        remedies.steps(
            remedies.kubectl("-n", workload.namespace, "get", "events", "--sort-by=.lastTimestamp"),
            remedies.note("Change what evicts them or, if they are preempted, add room or raise their priority."),
        ),
        group=group_of(workload),
    )


class EvictionLoop(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Node",)

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        return _loops_by_a_taint(cluster, workload) or bool(_turns(cluster, workload))

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        if not _loops_by_a_taint(cluster, workload):
            return _turns(cluster, workload)[-1].cause
        placement = _placement(cluster, workload)
        labels = label_aspects(label_keys(placement))
        changes = (
            cluster.change(node.node, *labels, *(taint.aspect for taint in node.lasting if taint.effect == "NoExecute"))
            for node in cluster.survey(_evicting, placement)
        )
        return latest(own_change(cluster, workload), *changes)

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        if not _loops_by_a_taint(cluster, workload):
            return _evicted_again_and_again(workload, _turns(cluster, workload))
        title = workload_title(workload)
        placement = _placement(cluster, workload)
        nodes = cluster.survey(_evicting, placement)
        taints = sorted({t for node in nodes for t in node.lasting if eviction_delay(placement, (t,)) is not None})
        limited = [
            t for t in placement.tolerations if t.seconds is not None and any(covers(t, each) for each in taints)
        ]
        rest = replace(placement, tolerations=tuple(t for t in placement.tolerations if t not in limited))
        leaves = cluster.any_node(accepts, rest) and not _confined_there(cluster, workload, nodes)
        advice = (
            "That keeps its pods off those nodes. If they belong there, take out only tolerationSeconds."
            if leaves
            else "That lets its pods stay, since they may run on no other node."
        )
        edits = {each: None if leaves else replace(each, seconds=None) for each in limited}
        seconds = eviction_delay(placement, tuple(taints))
        return Finding(
            "warning",
            f"Pods of {title} are evicted and put back without end",
            f"{title} tolerates {', '.join(map(str, taints))} for {seconds} s only. The "
            f"scheduler may still put its pods on {some((node.name for node in nodes), 3)}, to be evicted again.",
            remedies.steps(remedies.edit_tolerations(workload, edits), remedies.note(advice)),
            group=group_of(workload),
        )
