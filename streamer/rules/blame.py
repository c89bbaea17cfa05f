"""Finding the change that made a fault possible, as several rules do."""

from collections.abc import Iterable

from streamer.model.differences import label_aspects
from streamer.model.objects import Object, Pod, Taint
from streamer.model.violations import Cause, latest
from streamer.rules.api import Cluster, Pair
from streamer.scheduling.filters.node_affinity import label_keys
from streamer.scheduling.filters.taint_toleration import Untolerated


def taint_aspects(taints: Iterable[Taint]) -> list[str]:
    return [taint.aspect for taint in taints]


def imposed_change(cluster: Cluster, namespace: str) -> Cause | None:
    if (imposed := cluster.imposed(namespace)) is None:
        return None
    default = None if imposed.annotation else cluster.change(cluster.scheduler, "defaultNodeSelector")
    return latest(default, cluster.change(cluster.namespace(namespace), "selector"))


def own_change(cluster: Cluster, obj: Object) -> Cause | None:
    """The latest of the object's creation, its template's change and the change of the selector imposed on it."""
    return latest(cluster.change(obj, "template"), imposed_change(cluster, obj.namespace))


def template_or_creation(cluster: Cluster, pod: Pod) -> Cause | None:
    """Blames the last change to the pod's template, which made its controller create it, or else its creation."""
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
