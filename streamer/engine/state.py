"""The cluster as it is now, indexed so that a change names exactly the subjects that it can affect."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from streamer.engine.history import History
from streamer.engine.search import NodeSearch
from streamer.model.objects import (
    KINDS,
    DaemonSet,
    Kind,
    Name,
    Namespace,
    Node,
    Object,
    Placement,
    Pod,
    Scheduler,
    Taint,
    Workload,
)
from streamer.model.settings import Settings
from streamer.placement import nodes as node_rules
from streamer.placement.imposed import Imposed, daemonset_filter, imposed_on
from streamer.placement.nodes import NodeFacts, Policy
from streamer.placement.taints import HARD
from streamer.rules.api import Daemon, NodeTest, Pair, Scope

Target = tuple[Kind, str, str, str]  # kind, namespace, name, node
Turn = tuple[NodeFacts | None, NodeFacts | None]  # a master, before and after a change


class ClusterState:
    """Implements `rules.api.Cluster`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.history = History(self)
        self.objects: dict[Kind, dict[Name, Any]] = {kind: {} for kind in KINDS}
        self.nodes: dict[str, NodeFacts] = {}
        self.scheduler: Scheduler | None = None
        self.guard_keys = node_rules.guard_keys(settings, openshift=False)
        self.all_nodes_known = True
        self.pod_namespaces: set[str] | None = None
        self.turns: list[Turn] = []
        self._policy = Policy(None, False, False)
        self._masters: set[str] = set()
        self._daemons: dict[Name, Daemon] = {}
        self._on_node: dict[str, list[Pod]] = {}  # lists: under churn, 5,000 dictionaries double in size
        self._apiservers: dict[str, int] = {}
        self._daemon_pods: dict[str, dict[str, tuple[Pod, ...]]] = {}  # by node, then by the owner's name
        self._pending: dict[str, set[str]] = {}  # by namespace
        self._workloads: dict[str, set[tuple[Kind, str]]] = {}  # by namespace
        self._search: NodeSearch[Target] = NodeSearch(self.nodes)
        self._asker: Target = ("Node", "", "", "")
        self._dirty: set[Target] = set()
        self._dirty_nodes: set[str] = set()
        self._dirty_daemonsets: set[Name] = set()
        self._all_dirty = True

    # What rules may ask

    @property
    def masters_only(self) -> bool:
        return self._policy.masters_only

    def masters(self) -> list[NodeFacts]:
        return [self.nodes[name] for name in sorted(self._masters)]

    def daemons(self) -> Iterable[Daemon]:
        return self._daemons.values()

    def daemon_pods(self, daemonset: DaemonSet, node: str) -> Sequence[Pod]:
        return [
            pod
            for pod in self._daemon_pods.get(node, {}).get(daemonset.name, ())
            if pod.namespace == daemonset.namespace and pod.owner and pod.owner.uid in (daemonset.uid, "")
        ]

    def pods_on(self, node: str) -> Iterable[Pod]:
        return self._on_node.get(node, ())

    def workload_of(self, pod: Pod) -> Workload | None:
        kind, name = pod.owner.workload if pod.owner else ("", "")
        found = next((store.get((pod.namespace, name)) for known, store in self.objects.items() if known == kind), None)
        return found if isinstance(found, Workload) else None

    def namespace(self, name: str) -> Namespace | None:
        return self.objects["Namespace"].get(("", name))

    def imposed(self, namespace: str) -> Imposed | None:
        found = self.namespace(namespace)
        return imposed_on(found, self.scheduler) if found else None

    def guards_seen(self) -> list[Taint]:
        return sorted(taint for taint in self.history.memory.master_taints if taint.key in self.guard_keys)

    def any_node(self, test: NodeTest, placement: Placement) -> bool:
        return self._search.ask(self._asker, test, placement)

    # What the engine asks

    def subject(self, target: Target) -> tuple[Scope, Any] | None:
        """What a check is given for this target; None when no check applies."""
        kind, namespace, name, node_name = target
        node = self.nodes.get(node_name)
        if kind == "DaemonSet":
            daemon = self._daemons.get((namespace, name))
            if daemon is None or node is None:
                return None
            scope = Scope.DAEMONSET_ON_MASTER if node.master else Scope.DAEMONSET_ON_WORKER
            return scope, Pair(daemon, node, daemon.refusal(node), self._has_pod(daemon.obj, node_name))
        self._search.forget(target)
        self._asker = target
        if kind == "Node":
            return (Scope.MASTER, node) if node and node.master else None
        obj = self.objects[kind].get((namespace, name))
        if kind != "Pod":
            return (Scope.WORKLOAD, obj) if obj and not obj.terminating else None
        if obj is None or obj.node != node_name or obj.finished or obj.mirror:
            return None
        if node_name:
            return (Scope.POD_ON_MASTER, obj) if node and node.master else None
        return None if obj.of_daemonset else (Scope.PENDING_POD, obj)

    def undecided(self, target: Target) -> bool:
        """On OpenShift, a DaemonSet cannot be judged without its namespace."""
        kind, namespace, name, node = target
        if kind != "DaemonSet" or (namespace, name) in self._daemons or node not in self.nodes:
            return False
        daemonset = self.objects[kind].get((namespace, name))
        return daemonset is not None and not daemonset.terminating

    def _has_pod(self, daemonset: DaemonSet, node: str) -> bool | None:
        by_owner = self._daemon_pods.get(node)
        if by_owner and daemonset.name in by_owner:
            for pod in self.daemon_pods(daemonset, node):
                if pod.node and not pod.finished:
                    return True
        return False if self.pod_namespaces is None or daemonset.namespace in self.pod_namespaces else None

    def mark_all(self) -> None:
        self._all_dirty = True

    def mark(self, targets: Iterable[Target]) -> None:
        self._dirty.update(targets)

    def take_dirty(self) -> Iterable[Target]:
        """The targets that changes since the last call may have affected. One may come twice."""
        targets, self._dirty = self._dirty, set()
        if not (self._all_dirty or self._dirty_nodes or self._dirty_daemonsets):
            return targets
        nodes, daemonsets = self._dirty_nodes, self._dirty_daemonsets
        if self._all_dirty:
            nodes, daemonsets = nodes | self.nodes.keys(), daemonsets - self.objects["DaemonSet"].keys()
            for namespace in self._pending.keys() | self._workloads.keys():
                targets.update(self._in_namespace(namespace))
        self._dirty_nodes, self._dirty_daemonsets, self._all_dirty = set(), set(), False
        return self._expand(targets, nodes, daemonsets)

    def _expand(self, targets: set[Target], nodes: set[str], daemonsets: set[Name]) -> Iterator[Target]:
        yield from targets
        for node in nodes:
            if node in self._masters:
                yield from self._on_master(node)
            for namespace, name in self.objects["DaemonSet"]:
                yield "DaemonSet", namespace, name, node
        for namespace, name in daemonsets:
            for node in self.nodes.keys() | nodes:
                yield "DaemonSet", namespace, name, node
        if daemonsets:
            for master in self._masters:
                yield "Node", "", master, master

    def _on_master(self, node: str) -> Iterator[Target]:
        yield "Node", "", node, node
        for pod in self.pods_on(node):
            yield "Pod", pod.namespace, pod.name, node

    def _in_namespace(self, namespace: str) -> Iterator[Target]:
        for name in self._pending.get(namespace, ()):
            yield "Pod", namespace, name, ""
        for kind, name in self._workloads.get(namespace, ()):
            if kind != "DaemonSet":
                yield kind, namespace, name, ""

    # Changes

    def put(self, kind: Kind, name: Name, new: Object | None) -> None:
        """Add, replace or (with None) remove an object."""
        store = self.objects[kind]
        old = store.pop(name, None)  # or the dictionary would keep the old key, and a second copy of the name
        if new is not None:
            store[name] = new
        if kind == "Pod":
            self._pod_changed(old, cast(Pod | None, new))
        elif kind == "Node":
            self._refresh_node(name[1])
            self.refresh_policy()
        elif kind == "Namespace":
            self._namespace_changed(name[1])
        elif kind == "Scheduler":
            self._scheduler_changed()
        else:
            self._workload_changed(kind, name, cast(Workload | None, new))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            self._index_pod(old, add=False)
        if new is not None:
            self._index_pod(new, add=True)
        for pod in (old, new):
            if pod is not None and pod.apiserver:
                self._refresh_node(pod.node)
                self.refresh_policy()

    def _index_pod(self, pod: Pod, add: bool) -> None:
        node, owner = pod.node, pod.owner
        if node:
            if add:
                self._on_node.setdefault(node, []).append(pod)
            else:
                _discard(self._on_node, node, pod)
            if pod.apiserver and not pod.finished:
                self._apiservers[node] = self._apiservers.get(node, 0) + (1 if add else -1)
            if node in self._masters:
                self._dirty.add(("Pod", pod.namespace, pod.name, node))
        if owner is not None and owner.kind == "DaemonSet":
            where = node or pod.pinned
            by_owner = self._daemon_pods.setdefault(where, {})
            pods = by_owner.get(owner.name, ())
            by_owner[owner.name] = (*pods, pod) if add else tuple(other for other in pods if other is not pod)
            if not by_owner[owner.name]:
                _remove(self._daemon_pods, where, owner.name)
            if node and not self._all_dirty:
                self._dirty.add(("DaemonSet", pod.namespace, owner.name, node))
        elif not node:
            if add:
                self._pending.setdefault(pod.namespace, set()).add(pod.name)
            else:
                _discard(self._pending, pod.namespace, pod.name)
            self._dirty.add(("Pod", pod.namespace, pod.name, ""))

    def _refresh_node(self, name: str) -> None:
        node: Node | None = self.objects["Node"].get(("", name))
        old, new = self.nodes.get(name), None
        if node is not None:
            master = node_rules.is_master(node, bool(self._apiservers.get(name)))
            new = node_rules.facts(node, master, self._policy, self.settings)
        if new == old:
            return
        if new is None:
            del self.nodes[name]
        else:
            self.nodes[name] = new
        if new and new.master:
            self._masters.add(name)
            possible = node_rules.guard_keys(self.settings, openshift=False)
            self.history.memory.master_taints.update(
                t for t in new.node.taints if t.effect in HARD and t.key in possible
            )
        elif name in self._masters:
            self._masters.remove(name)
            self._dirty.update(self._on_master(name))
        if (old and old.master) or (new and new.master):
            self.turns.append((old, new))
        self._dirty_nodes.add(name)
        self._dirty |= self._search.node_changed(name, old, new)

    def refresh_policy(self) -> None:
        policy = Policy(
            self.scheduler.masters_schedulable if self.scheduler else None,
            self.all_nodes_known and bool(self._masters) and len(self._masters) == len(self.nodes),
            bool(self.guards_seen()),
        )
        if policy != self._policy:
            if policy.masters_only != self._policy.masters_only:
                for namespace in self._pending:
                    self._dirty.update(self._in_namespace(namespace))
            self._policy = policy
            for name in sorted(self._masters):
                self._refresh_node(name)

    def _scheduler_changed(self) -> None:
        self.scheduler = self.objects["Scheduler"].get(("", "cluster"))
        self.guard_keys = node_rules.guard_keys(self.settings, self.scheduler is not None)
        self.refresh_policy()
        for name in self.objects["DaemonSet"]:
            self._refresh_daemon(name)
        self._all_dirty = True

    def _namespace_changed(self, namespace: str) -> None:
        self._dirty.update(self._in_namespace(namespace))
        for kind, name in self._workloads.get(namespace, ()):
            if kind == "DaemonSet":
                self._refresh_daemon((namespace, name))

    def _workload_changed(self, kind: Kind, name: Name, new: Workload | None) -> None:
        if new is None:
            _discard(self._workloads, name[0], (kind, name[1]))
        else:
            self._workloads.setdefault(name[0], set()).add((kind, name[1]))
        if kind == "DaemonSet":
            self._refresh_daemon(name)
        else:
            self._dirty.add((kind, *name, ""))

    def _refresh_daemon(self, name: Name) -> None:
        daemonset, namespace = self.objects["DaemonSet"].get(name), self.namespace(name[0])
        if daemonset is None or daemonset.terminating or (self.scheduler and namespace is None):
            self._daemons.pop(name, None)
        else:
            wanted = daemonset_filter(namespace) if self.scheduler and namespace else ()
            self._daemons[name] = Daemon.of(daemonset, wanted, self.imposed(name[0]))
        self._dirty_daemonsets.add(name)


def _remove(index: dict[str, dict[Any, Any]], group: str, key: object) -> None:
    del index[group][key]
    if not index[group]:
        del index[group]


def _discard(index: dict[str, set[Any]] | dict[str, list[Any]], group: str, member: object) -> None:
    index[group].remove(member)
    if not index[group]:
        del index[group]
