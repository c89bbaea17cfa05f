"""Questions that several rules ask."""

from collections.abc import Iterable
from functools import lru_cache

from streamer.model.checkpoint import MASTERS, Exposure
from streamer.model.objects import Object, Placement, Pod, Taint, Workload
from streamer.model.times import GRACE, SETTLE
from streamer.model.violations import RANK, Cause, Severity, latest
from streamer.policy import roles
from streamer.policy.inferred import is_inferred, short_name
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Cluster, Pair
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.filters.taint_toleration import Untolerated
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.imposed import Imposed, without
from streamer.scheduling.taints import tolerated_keys


def names_guard(cluster: Cluster, pod: Pod) -> bool:
    return not cluster.guard_keys.isdisjoint(tolerated_keys(pod.placement))


@lru_cache(maxsize=4096)
def tolerates_every_key(placement: Placement) -> bool:
    return any(not t.key and t.operator == "Exists" and t.effect in ("", "NoSchedule") for t in placement.tolerations)


def last_exposure(cluster: Cluster, master: NodeFacts) -> Exposure | None:
    return next(reversed(cluster.exposures(master.name, MASTERS)), None)


def workload_title(workload: Workload) -> str:
    return f"{workload.kind} {workload.namespace}/{workload.name}"


def dedication(master: NodeFacts) -> str:
    return f"{master.name} counts as {'dedicated' if master.dedicated else 'schedulable'} because {master.why}."


def pool_title(pool: str) -> str:
    return f"pool {short_name(pool)}"


def pool_severity(cluster: Cluster, pools: Iterable[str]) -> Severity:
    declared = cluster.policy.pools
    severities: list[Severity] = [declared[pool].settings.severity if pool in declared else "warning" for pool in pools]
    return max(severities, key=RANK.__getitem__)


def pool_wait(node: NodeFacts) -> int:
    """An inferred pool is a guess, and people roll taints over one by hand."""
    return GRACE if is_inferred(node.other_pools[0].pool) else SETTLE


def pod_title(pod: Pod) -> str:
    return f"Pod {pod.namespace}/{pod.name}"


def pod_family(pod: Pod) -> str:
    """A name that the pods of one owner share."""
    kind, name = pod.owner.workload if pod.owner else ("", "")
    return f"Pods of {kind} {pod.namespace}/{name}" if kind else f"Pods in {pod.namespace}"


def fits_nowhere(cluster: Cluster, pod: Pod) -> bool:
    return cluster.all_nodes_known and not cluster.any_node(accepts, pod.placement)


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


def why_no_pod(cluster: Cluster, pair: Pair) -> tuple[str, str]:
    """On a node that the DaemonSet is eligible for: the reason, and the object whose events say more."""
    pods = cluster.daemon_pods(pair.daemon.obj, pair.node.name)
    pod = min(pods, key=lambda pod: (pod.finished, pod.name), default=None)
    if pod is None:
        return (
            "No pod was created for it: admission or a quota may be refusing it.",
            f"daemonset/{pair.daemon.obj.name}",
        )
    if pod.finished:
        return f"Its pod {pod.name} has ended and was not replaced.", f"pod/{pod.name}"
    said = f'The scheduler says: "{pod.unschedulable}"' if pod.unschedulable else "No scheduler gave a reason."
    return f"Its pod {pod.name} is Pending. {said}", f"pod/{pod.name}"


def taint_aspects(taints: Iterable[Taint]) -> list[str]:
    return [taint.aspect for taint in taints]


def label_aspects(keys: Iterable[str]) -> list[str]:
    return [f"label {key}" for key in sorted(keys)]


def imposed_change(cluster: Cluster, namespace: str) -> Cause | None:
    if (imposed := cluster.imposed(namespace)) is None:
        return None
    default = None if imposed.annotation else cluster.change(cluster.scheduler, "defaultNodeSelector")
    return latest(default, cluster.change(cluster.namespace(namespace), "selector"))


def own_change(cluster: Cluster, obj: Object) -> Cause | None:
    """The latest of the object's creation, its template's change and the change of the selector imposed on it."""
    return latest(cluster.change(obj, "template"), imposed_change(cluster, obj.namespace))


def template_or_creation(cluster: Cluster, pod: Pod) -> Cause | None:
    """A controller creates a pod only because somebody wrote its template."""
    return cluster.change(cluster.workload_of(pod), "template") or cluster.change(pod)


def shut_out_by(cluster: Cluster, pair: Pair, *node_aspects: str) -> Cause | None:
    """The latest change to what the DaemonSet asks, or to the node's taints and labels that stand in its way."""
    daemon = pair.daemon
    keys = label_keys(daemon.placement) | {requirement.key for requirement in daemon.namespace_filter}
    taints = taint_aspects(pair.refusal.taints if isinstance(pair.refusal, Untolerated) else ())
    return latest(
        cluster.change(pair.node.node, *taints, *label_aspects(keys), *node_aspects),
        cluster.change(daemon.obj, "template"),
        cluster.change(cluster.namespace(daemon.obj.namespace), "selector") if daemon.namespace_filter else None,
    )


def guards_to_restore(cluster: Cluster, node: NodeFacts) -> list[Taint]:
    """With the value that it had, or that its peers have: a toleration may ask for that value."""
    found = []
    for standing in node.other_pools:
        for guard in standing.missing:
            exposures = reversed(cluster.exposures(node.name, standing.pool))
            lost = [taint for exposure in exposures if exposure.guard == guard for taint in exposure.lost]
            peers = [] if lost or guard.value else cluster.pool(standing.pool)
            theirs = (taint for peer in peers for taint in peer.node.taints if taint.aspect == guard.aspect)
            found.append(lost[0] if lost else next(theirs, guard))
    return list(dict.fromkeys(found))
