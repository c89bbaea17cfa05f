"""The pods, found by node, by owner and by namespace."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from streamer.model.objects import DaemonSet, Pod
from streamer.model.snapshot import Key

if TYPE_CHECKING:
    from _collections_abc import dict_values


def _is_pod_of(daemonset: DaemonSet, pod: Pod) -> bool:
    """Tells the DaemonSet's pods from those of a namesake in another namespace, or of one that was deleted."""
    return pod.namespace == daemonset.namespace and pod.owner is not None and pod.owner.uid in (daemonset.uid, "")


class PodIndex:
    """Answers questions about groups of pods without a walk over all of them.

    `ClusterState` calls `update` for each version of a pod: with `add` for the new one, and without for the old.
    """

    def __init__(self) -> None:
        self._on_node: dict[str, list[Pod]] = {}  # lists: under churn, 5,000 dictionaries double in size
        self._of_daemons: dict[str, dict[str, tuple[Pod, ...]]] = {}  # by node, then by the owner's name
        self._pending: dict[str, set[str]] = {}  # by namespace
        self._of_workload: dict[Key, dict[str, Pod]] = {}  # those of Deployments and StatefulSets
        self._not_serving: dict[Key, int] = {}  # how many of those are not ready, or have been told to go
        self.terminating: dict[Key, list[Pod]] = {}  # by Deployment or StatefulSet, finished ones too
        self._counts: dict[str, int] = {}  # by namespace
        self.apiservers: dict[str, int] = {}  # by node
        self.rejected: dict[str, list[Pod]] = {}  # by node
        self._bound_by: dict[str, Counter[int]] | None = None  # by scheduler: how many pods date from each second

    def newest_bound_by(self, scheduler: str) -> int | None:
        """Returns when the newest pod was created that a scheduler has bound. Few ask, so the index waits for them."""
        if self._bound_by is None:
            self._bound_by = {}
            for pods in self._on_node.values():
                for pod in pods:
                    self._count_bound(self._bound_by, pod, 1)
        return max(self._bound_by.get(scheduler, ()), default=None)

    @staticmethod
    def _count_bound(bound_by: dict[str, Counter[int]], pod: Pod, step: int) -> None:
        if not pod.mirror:
            counts = bound_by.setdefault(pod.demands.scheduler if pod.demands else "", Counter())
            counts[pod.created] += step
            if not counts[pod.created]:
                del counts[pod.created]

    def on(self, node: str) -> Iterable[Pod]:
        return self._on_node.get(node, ())

    def of_workload(self, workload: Key) -> "dict_values[str, Pod]":
        """The pods of a Deployment or a StatefulSet that have not finished, with the last to change last."""
        return self._of_workload.get(workload, {}).values()

    def ready(self, workload: Key) -> int:
        """Counts the pods of a Deployment or a StatefulSet that are live and ready."""
        return len(self._of_workload.get(workload, ())) - self._not_serving.get(workload, 0)

    def of_daemonset(self, daemonset: DaemonSet, node: str) -> Sequence[Pod]:
        return [pod for pod in self._of_daemons.get(node, {}).get(daemonset.name, ()) if _is_pod_of(daemonset, pod)]

    def naming(self, namespace: str, daemonset: str) -> Iterator[Pod]:
        """Yields the pods that name that DaemonSet as their owner, whether or not it exists."""
        for by_owner in self._of_daemons.values():
            yield from (pod for pod in by_owner.get(daemonset, ()) if pod.namespace == namespace)

    def runs(self, daemonset: DaemonSet, node: str) -> bool:
        """Whether the DaemonSet has a live pod that is bound to the node."""
        by_owner = self._of_daemons.get(node)
        if by_owner and daemonset.name in by_owner:
            for pod in by_owner[daemonset.name]:
                if pod.node and not pod.finished and _is_pod_of(daemonset, pod):
                    return True
        return False

    def pending(self) -> Iterator[tuple[str, str]]:
        for namespace, names in self._pending.items():
            yield from ((namespace, name) for name in names)

    def any_in(self, namespace: str) -> bool:
        return namespace in self._counts

    def count(self, namespace: str, step: int) -> None:
        if count := self._counts.get(namespace, 0) + step:
            self._counts[namespace] = count
        else:
            del self._counts[namespace]

    def update(self, pod: Pod, add: bool) -> None:
        node = pod.node
        owner = pod.owner
        if node:
            if add:
                self._on_node.setdefault(node, []).append(pod)
            else:
                discard(self._on_node, node, pod)
            if self._bound_by is not None:
                self._count_bound(self._bound_by, pod, 1 if add else -1)
            if pod.failure and pod.rejected:
                if add:
                    self.rejected.setdefault(node, []).append(pod)
                else:
                    discard(self.rejected, node, pod)
            if pod.apiserver and not pod.finished:
                self.apiservers[node] = self.apiservers.get(node, 0) + (1 if add else -1)
                if not self.apiservers[node]:
                    del self.apiservers[node]
        if owner is not None and owner.kind in ("ReplicaSet", "StatefulSet") and not pod.finished:
            key = pod.workload_key
            siblings = self._of_workload.get(key)
            if siblings is None:
                siblings = self._of_workload[key] = {}
            if add:
                siblings[pod.name] = pod
            else:
                del siblings[pod.name]
                if not siblings:
                    del self._of_workload[key]
            if pod.unready or pod.terminating_since:
                self._not_serving[key] = self._not_serving.get(key, 0) + (1 if add else -1)
                if not self._not_serving[key]:
                    del self._not_serving[key]
        if pod.terminating_since and owner is not None and owner.kind in ("ReplicaSet", "StatefulSet"):
            if add:
                self.terminating.setdefault(pod.workload_key, []).append(pod)
            else:
                discard(self.terminating, pod.workload_key, pod)
        if owner is not None and owner.kind == "DaemonSet":
            where = node or pod.pinned
            by_owner = self._of_daemons.setdefault(where, {})
            pods = by_owner.get(owner.name, ())
            by_owner[owner.name] = (*pods, pod) if add else tuple(other for other in pods if other is not pod)
            if not by_owner[owner.name]:
                del by_owner[owner.name]
                if not by_owner:
                    del self._of_daemons[where]
        if not node and add:
            self._pending.setdefault(pod.namespace, set()).add(pod.name)
        elif not node:
            discard(self._pending, pod.namespace, pod.name)


def discard(index: dict[Any, set[Any]] | dict[Any, list[Any]], group: object, member: object) -> None:
    index[group].remove(member)
    if not index[group]:
        del index[group]
