"""How the taint-eviction and DaemonSet controllers would answer a change."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import DaemonSet, Owner, Pod
from streamer.scheduling.daemonsets import as_daemon
from streamer.scheduling.filters.taint_toleration import Untolerated
from streamer.scheduling.judge import Refusal
from streamer.scheduling.taints import eviction_delay


class CoverageChange(Struct, tag_field="type", tag="coverage"):
    namespace: str
    name: str
    gained: list[str]
    lost: dict[str, str]  # node → why


def evicted_by_taints(before: ClusterState, after: ClusterState) -> Iterator[tuple[Pod, int]]:
    """Yields each pod that a new taint evicts, with the seconds that it has left."""
    for name, node in sorted(after.nodes.items()):
        had = before.nodes[name].node.taints if name in before.nodes else ()
        added = tuple(taint for taint in node.node.taints if taint not in had)
        for pod in sorted(after.pods.on(name) if added else (), key=lambda pod: (pod.namespace, pod.name)):
            delay = eviction_delay(pod.placement, added)
            if delay is not None and not pod.finished and not pod.mirror:
                yield pod, delay


def still_wanted(state: ClusterState, pod: Pod) -> bool:
    """A DaemonSet's controller pays no heed to tolerationSeconds, so it makes an evicted pod again."""
    daemon = state.daemons.get((pod.namespace, pod.owner.name)) if pod.owner and pod.of_daemonset else None
    return daemon is not None and daemon.refusal(state.nodes[pod.node]) is None


def _refusals(state: ClusterState, daemonset: DaemonSet, only: Collection[str] | None) -> dict[str, Refusal | None]:
    """Says why the DaemonSet is not eligible for each node, once things have settled."""
    daemon = state.daemons.get((daemonset.namespace, daemonset.name))
    names = sorted(state.nodes if only is None else state.nodes.keys() & only)
    return {name: daemon.refusal(state.nodes[name]) for name in names} if daemon else {}


def _may_stay(why: Refusal) -> bool:
    return isinstance(why, Untolerated) and all(taint.effect == "NoSchedule" for taint in why.taints)


def run_daemonset(
    before: ClusterState, after: ClusterState, daemonset: DaemonSet, edited: Collection[str] | None
) -> tuple[CoverageChange, list[Pod]]:
    """Delete the pods that may not stay, and make those that are newly wanted. New ones are taken to fit.

    `edited` are the only nodes that can differ, if that is known.
    """
    old = before.objects["DaemonSet"].get((daemonset.namespace, daemonset.name))
    only = edited if old == daemonset else None
    was, now = _refusals(before, daemonset, only), _refusals(after, daemonset, only)
    gained = {node: None for node, why in now.items() if why is None and was.get(node, True)}
    lost = {node: str(why) for node, why in now.items() if why and was.get(node, True) is None}
    imposed, made = after.imposed(daemonset.namespace), []
    for node, why in now.items():
        pods = after.pods.of_daemonset(daemonset, node)
        rolled = old is not None and old.placement != daemonset.placement and why is None
        if rolled or (why and not _may_stay(why)):
            for pod in pods:
                after.put("Pod", (pod.namespace, pod.name), None)
        missed = why is None and not pods and (node in gained or before.pods.runs(daemonset, node))
        if missed or (rolled and any(pod.node for pod in pods)):
            binds = imposed is None or imposed.admits(after.nodes[node].node.labels)
            pod = Pod(
                name=f"{daemonset.name}-(new on {node})",
                namespace=daemonset.namespace,
                node=node if binds else "",
                pinned=node,
                owner=Owner("DaemonSet", daemonset.name, daemonset.uid),
                placement=as_daemon(daemonset.placement),
                pull_fails=any(pod.pull_fails for pod in pods),
            )
            after.put("Pod", (pod.namespace, pod.name), pod)
            made.append(pod)
    return CoverageChange(daemonset.namespace, daemonset.name, list(gained), lost), made
