"""Questions that several rules ask."""

from collections.abc import Iterable

from streamer.model.checkpoint import MASTERS, UnguardedPeriod
from streamer.model.objects import Object, Placement, Pod
from streamer.model.owners import lasting_workload
from streamer.model.times import GRACE, SETTLE
from streamer.model.violations import RANK, Severity
from streamer.policy import roles
from streamer.policy.inferred import is_inferred
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Cluster, Pair
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.imposed import Imposed, without
from streamer.scheduling.node_pools import may_make_node
from streamer.scheduling.pod_request import Needs, needs_of


def last_unguarded_period(cluster: Cluster, master: NodeFacts) -> UnguardedPeriod | None:
    return next(reversed(cluster.unguarded_periods(master.name, MASTERS)), None)


def pool_severity(cluster: Cluster, pools: Iterable[str]) -> Severity:
    declared = cluster.policy.pools
    severities: list[Severity] = [declared[pool].settings.severity if pool in declared else "warning" for pool in pools]
    return max(severities, key=RANK.__getitem__)


def pool_wait(node: NodeFacts) -> int:
    """Returns how long a finding about the node's pool must last.

    An inferred pool is a guess, and people roll taints over one by hand.
    """
    return GRACE if is_inferred(node.other_pools[0].pool) else SETTLE


def fits_nowhere(cluster: Cluster, pod: Pod) -> bool:
    return cluster.all_nodes_known and not cluster.any_node(accepts, needs_of(pod, cluster).nameless())


def node_pool_may_take(cluster: Cluster, needs: Needs) -> bool:
    return any(may_make_node(pool, needs) for pool in cluster.every("NodePool", ""))


def master_accepts_respelled(placement: Placement, node: NodeFacts) -> bool:
    return node.master and accepts(roles.unify_placement(placement), roles.unify_host(node))


def stranded_by_spelling(cluster: Cluster, pod: Pod) -> bool:
    return (
        bool(roles.named_role_keys(pod.placement))
        and fits_nowhere(cluster, pod)
        and cluster.any_node(master_accepts_respelled, pod.placement)
    )


def stranded_by_selector(cluster: Cluster, namespace: str, placement: Placement) -> Imposed | None:
    imposed = cluster.imposed(namespace)
    stranded = (
        imposed is not None
        and cluster.all_nodes_known
        and set(imposed.selector) <= set(placement.selector)
        and not cluster.any_node(labels_match, placement)
        and cluster.any_node(labels_match, without(placement, imposed.selector))
    )
    return imposed if stranded else None


def fails_imposed(pair: Pair) -> bool:
    return pair.daemon.imposed is not None and not pair.daemon.imposed.admits(pair.node.node.labels)


def group_of(obj: Object) -> tuple[str, ...]:
    """The `group` of the findings about one workload, or about the pods of one owner."""
    if not isinstance(obj, Pod):
        return obj.kind, obj.namespace, obj.name
    kind, name = lasting_workload(obj)
    return kind, obj.namespace, name
