"""A pod runs in a pool that is not meant for it.

In a declared pool, `allow` does not match the pod or, with no `allow`, the pod does not tolerate every guard. It is
reported however soon it goes, and however new its node is. A DaemonSet's pod is at fault there if `allow_daemonsets` is
given and neither list matches it, or if it was seen to bind while a guard that it does not tolerate was missing. A pod
that names a DaemonSet which does not exist is an ordinary one.

In an inferred pool, an ordinary pod does not tolerate a guard that its node lacks now, or lacked when the pod was seen
to land. The guard's return evicts nothing, so it does not resolve this. Mirror pods are left alone.

Severity: the declared pool's, which is critical unless set; warning in an inferred pool, after a minute.

Remedy: restore the guard, take the toleration out of the pod's manifest if it has one, and move the pod, by a restart
of its workload or an eviction.
"""

from streamer.model.differences import label_aspects
from streamer.model.labels import parse_selector
from streamer.model.objects import Pod, Taint
from streamer.model.owners import lasting_workload
from streamer.model.settings import PodMatch
from streamer.model.violations import Cause, latest
from streamer.policy.nodes import NodeFacts, PoolMembership
from streamer.policy.verdicts import inside_declared_pool, is_daemon
from streamer.rules import moving, remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.blame import template_or_creation
from streamer.rules.questions import pool_severity, pool_wait
from streamer.rules.remedies import guards_to_restore
from streamer.rules.wording import pod_title, pool_title, runs_on
from streamer.scheduling.taints import tolerated_keys, untolerated_guards


def _untolerated(cluster: Cluster, pod: Pod, membership: PoolMembership) -> list[Taint]:
    declared = cluster.policy.pools.get(membership.pool)
    if declared:
        return list(untolerated_guards(pod.placement, declared.guards_on(cluster.node_of(pod).node)))
    # An inferred pool is a guess, so a toleration for another value is taken as a wish to be there.
    keys = tolerated_keys(pod.placement)
    guards = untolerated_guards(pod.placement, membership.missing + membership.guards)
    barring = [guard for guard in guards if guard.key not in keys]
    if not barring:
        return []
    # A pod that was there before the pool was guarded is no intruder.
    lacked = {guard.aspect for guard in membership.missing + cluster.lacked_at_landing(pod)}
    return [guard for guard in barring if guard.aspect in lacked]


def _intrudes(cluster: Cluster, pod: Pod, node: NodeFacts, membership: PoolMembership) -> bool:
    if membership.pool in cluster.policy.pools:
        return inside_declared_pool(cluster, pod, node, membership.pool).breach is not None
    return bool(_untolerated(cluster, pod, membership)) and not is_daemon(cluster, pod)


def _broken(cluster: Cluster, pod: Pod) -> list[PoolMembership]:
    node = cluster.node_of(pod)
    return [membership for membership in node.other_pools if _intrudes(cluster, pod, node, membership)]


class PodInReservedPool(Check[Pod]):
    scope = Scope.BOUND_POD
    needs = ("Node", "Pod")
    cause_may_follow = True
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return any(membership.reserved for membership in node.other_pools)

    def depends_on(self, node: NodeFacts) -> object:
        return node.node.uid, node.pools

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(_broken(cluster, pod))

    def witnessed(self, cluster: Cluster, pod: Pod) -> bool:
        return any(membership.pool in cluster.policy.pools for membership in _broken(cluster, pod))

    def excused(self, cluster: Cluster, pod: Pod) -> bool:
        return not self.holds(cluster, pod)

    def wait(self, cluster: Cluster, pod: Pod) -> int:
        return pool_wait(cluster.node_of(pod))

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        causes = []
        for membership in _broken(cluster, pod):
            arrival = cluster.arrival(pod, membership.pool)
            entries = tuple[PodMatch, ...]()
            if membership.pool in cluster.policy.pools:
                entries = cluster.policy.allowed(membership.pool, pod.namespace, is_daemon(cluster, pod)) or ()
            keys = {wish.key for entry in entries for wish in parse_selector(entry.namespace_labels or "") or ()}
            relabelled = cluster.change(cluster.namespace(pod.namespace), *label_aspects(keys)) if keys else None
            # A missing guard did not let in a pod that tolerates it.
            let_in = arrival.joined or _untolerated(cluster, pod, membership)
            causes += [arrival.cause if let_in else template_or_creation(cluster, pod), relabelled]
        return latest(*causes)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        node = cluster.node_of(pod)
        broken = _broken(cluster, pod)
        pools = " and ".join(pool_title(membership.pool) for membership in broken)
        untolerated = [guard for membership in broken for guard in _untolerated(cluster, pod, membership)]
        why = (
            f"It does not tolerate {', '.join(map(str, untolerated))}."
            if untolerated
            else "The pool does not allow it."
        )
        source = "/".join(lasting_workload(pod)) if pod.owner else "this pod"
        advice = ""
        pretends = pod.of_daemonset and not is_daemon(cluster, pod)
        if pretends:
            why += f" It names {source} as its owner, and there is no such DaemonSet."
            advice = "Find out who created this pod. Nothing that Streamer knows of will create it again."
        elif cluster.arrival(pod, broken[0].pool).preset:
            why += " It was created with nodeName, which bypasses the scheduler."
            advice = "Take nodeName out of whatever creates this pod, or it will come back."
        elif not untolerated and pod.of_daemonset:
            advice = f"If {source} belongs there, add it to allow_daemonsets. If not, first narrow its tolerations."
        elif not untolerated:
            advice = (
                f"First keep {source} out of the pool, by its tolerations or its nodeSelector, or it may come back."
            )
        elif pod.owner is None:
            advice = "This pod has no controller, so nothing will create it again."
        missing = guards_to_restore(cluster, node)
        return Finding(
            pool_severity(cluster, (membership.pool for membership in broken)),
            f"Pods that do not belong there run in {pools}",
            f"{pod_title(pod)} {runs_on(pod)} {node.name}, in {pools}. {why}",
            remedies.steps(
                remedies.guard(cluster, node, missing) if missing else (),
                remedies.note(advice),
                moving.move(cluster, pod),
            ),
            group=tuple(membership.pool for membership in broken),
        )
