"""How the taint-eviction and DaemonSet controllers would answer a change."""

from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import DaemonSet, Pod
from streamer.rules.daemons import eligible
from streamer.rules.prospects import DaemonChange
from streamer.scheduling.filters.taint_toleration import Untolerated
from streamer.scheduling.judge import Refusal
from streamer.scheduling.next_pod import next_pod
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
    """Whether a DaemonSet makes an evicted pod again. Its controller pays no heed to tolerationSeconds."""
    daemon = state.daemons.get((pod.namespace, pod.owner.name)) if pod.owner and pod.of_daemonset else None
    return daemon is not None and daemon.refusal(state.nodes[pod.node]) is None


def _refusals(state: ClusterState, daemonset: DaemonSet, only: Collection[str] | None) -> dict[str, Refusal | None]:
    """Says why the DaemonSet is not eligible for each node, once things have settled."""
    daemon = state.daemons.get((daemonset.namespace, daemonset.name))
    names = sorted(state.nodes if only is None else state.nodes.keys() & only)
    return {name: daemon.refusal(state.nodes[name]) for name in names} if daemon else {}


def _may_stay(why: Refusal) -> bool:
    return isinstance(why, Untolerated) and all(taint.effect == "NoSchedule" for taint in why.taints)


class DaemonSetController:
    """Answers the change for one DaemonSet: which nodes it gains and loses, and which of its pods come and go."""

    def __init__(
        self, before: ClusterState, after: ClusterState, daemonset: DaemonSet, edited: Collection[str] | None
    ) -> None:
        """`edited` are the only nodes that can differ, if that is known."""
        self._before = before
        self._after = after
        self._daemonset = daemonset
        self._name = (daemonset.namespace, daemonset.name)
        self._old: DaemonSet | None = before.objects["DaemonSet"].get(self._name)
        only = edited if self._old == daemonset else None
        was = _refusals(before, daemonset, only)
        self._now = _refusals(after, daemonset, only)
        was_eligible = {node for node, why in was.items() if why is None}
        gained = [node for node, why in self._now.items() if why is None and node not in was_eligible]
        lost = {node: str(why) for node, why in self._now.items() if why and node in was_eligible}
        self.coverage = CoverageChange(*self._name, gained, lost)

    def arrivals(self) -> tuple[Pod, list[str]]:
        """Returns its next pod, and the nodes that it gains and has no pod on."""
        after = self._after
        daemonset = self._daemonset
        gained = (after.nodes[name] for name in self.coverage.gained)
        nodes = [node.name for node in gained if node.steady and not after.pods.runs(daemonset, node.name)]
        pods = [pod for node in after.nodes for pod in after.pods.of_daemonset(daemonset, node)] if nodes else []
        return next_pod(daemonset, after, pods, earlier=self._before), nodes

    def change(self) -> DaemonChange | None:
        """Returns the facts for the rules' forecasts, or None if its namespace is unknown."""
        before = self._before
        old = before.daemons.get(self._name)
        new = self._after.daemons.get(self._name)
        if new is None:
            return None
        lost = {node: why for node, why in self.coverage.lost.items() if before.pods.runs(self._daemonset, node)}
        is_edited = old is None or old.placement != new.placement
        was_eligible = is_edited and old is not None and before.search.ask((eligible, old))
        return DaemonChange(new, lost, is_new=old is None, is_edited=is_edited, was_eligible=was_eligible)

    def run(self) -> list[Pod]:
        """Deletes the pods that may not stay, and makes those that are newly wanted. Returns the new ones."""
        after = self._after
        daemonset = self._daemonset
        imposed = after.imposed(daemonset.namespace)
        gained = set(self.coverage.gained)
        template = next_pod(daemonset, after)
        made = []
        for node, why in self._now.items():
            pods = after.pods.of_daemonset(daemonset, node)
            rolled = self._old is not None and self._old.placement != daemonset.placement and why is None
            if rolled or (why and not _may_stay(why)):
                for pod in pods:
                    after.put("Pod", (pod.namespace, pod.name), None)
            missed = why is None and not pods and (node in gained or self._before.pods.runs(daemonset, node))
            if missed or (rolled and any(pod.node for pod in pods)):
                binds = imposed is None or imposed.admits(after.nodes[node].node.labels)
                pod = replace(
                    template,
                    name=f"{daemonset.name}-(new on {node})",
                    node=node if binds else "",
                    pinned=node,
                    pull_fails=any(pod.pull_fails for pod in pods),
                )
                after.put("Pod", (pod.namespace, pod.name), pod)
                made.append(pod)
        return made


def daemonset_controllers(before: ClusterState, after: ClusterState) -> list[DaemonSetController]:
    edited = None
    if before.scheduler == after.scheduler and before.objects["Namespace"] == after.objects["Namespace"]:
        edited = [name for name, node in after.nodes.items() if node != before.nodes.get(name)]
    daemonsets = (daemonset for _, daemonset in sorted(after.objects["DaemonSet"].items()))
    return [DaemonSetController(before, after, each, edited) for each in daemonsets if not each.terminating]
