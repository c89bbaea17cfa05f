"""What a rule sees: the state and the history, with every read noted."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, cast

from streamer.engine.history.causes import History
from streamer.engine.state.cluster import ClusterState
from streamer.engine.state.reads import Fact
from streamer.model.checkpoint import MASTERS, FormerNode, Rejection, Target, UnguardedPeriod
from streamer.model.departures import Going
from streamer.model.kinds import WORKLOAD_KINDS, Kind
from streamer.model.objects import (
    ClusterEvent,
    DaemonSet,
    Deployment,
    Namespace,
    Object,
    Placement,
    Pod,
    Scheduler,
    StatefulSet,
    Taint,
    Workload,
    path,
)
from streamer.model.settings import Settings
from streamer.model.snapshot import Key
from streamer.model.violations import Cause
from streamer.policy.declared import Policy
from streamer.policy.nodes import NodeFacts, lasting_taints
from streamer.rules.api import A, Arrival, Cluster, Daemon, Pair, Q, Replica
from streamer.scheduling.budgets import Allowance, allowance_of
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.fit import accepts, refused_now
from streamer.scheduling.imposed import Imposed
from streamer.scheduling.judge import Host
from streamer.scheduling.node_sets import NodeSets, union
from streamer.scheduling.pod_request import Needs, PodRequest, request_of


def _workload_key(of: Pod | Workload) -> Key:
    return of.workload_key if isinstance(of, Pod) else (of.kind, of.namespace, of.name)


class View:
    """Implements `rules.api.Cluster`, whose docstrings say what each method answers.

    While `reader` is set, each read is noted in the state's `Reads`, so that the verdict is asked for again when what
    it read changes. A verdict's own subject, node and namespace need no note: `Subjects` finds those through the
    indexes.
    """

    def __init__(
        self, state: ClusterState, history: History, ask_again: Callable[[int, Target, str], None] = lambda *_: None
    ) -> None:
        self._state = state
        self._history = history
        self._ask_again = ask_again
        self.now = self.skew = 0
        self.reader: Target | None = None  # whose verdict is being made; None while words are being found for one
        self.rule = ""  # and by which rule
        self.kinds: set[Kind] = set()  # read since this was last cleared

    def set_skew(self, skew: int) -> None:
        if skew != self.skew:
            self.skew = skew
            self._state.reads.changed(Fact.SKEW)

    def _read(self, kind: Kind, fact: Fact, key: Hashable = None, own: bool = False) -> None:
        self.kinds.add(kind)
        if self.reader and not own:
            self._state.reads.note(self.reader, self.rule, fact, key)

    def _read_node(self, name: str) -> None:
        self.kinds.add("Node")
        # Few changes to a node bear on its DaemonSets, so a verdict on one of those notes even its own node.
        if self.reader and (self.reader.node != name or self.reader.kind == "DaemonSet"):
            self._state.reads.note(self.reader, self.rule, Fact.NODE, name)

    def _read_namespace(self, name: str) -> None:
        self.kinds.add("Namespace")
        if self.reader and self.reader.namespace != name:
            self._state.reads.note(self.reader, self.rule, Fact.NAMESPACE, name)

    def _read_object(self, obj: Object) -> None:
        if self.reader is None:
            self.kinds.add(obj.kind)
            return
        name = (obj.namespace, obj.name)
        own = (self.reader.kind, self.reader.namespace, self.reader.name) == (obj.kind, *name)
        if obj.kind == "Node":
            self._read_node(obj.name)
        elif obj.kind == "Namespace":
            self._read_namespace(obj.name)
        elif obj.kind == "Pod":
            self._read("Pod", Fact.POD, name, own)
        elif obj.kind != "Scheduler":
            self._read(obj.kind, Fact.OBJECT, (obj.kind, *name), own)

    @property
    def settings(self) -> Settings:
        return self._state.settings

    @property
    def policy(self) -> Policy:
        return self._state.policy

    @property
    def scheduler(self) -> Scheduler | None:
        self.kinds.add("Scheduler")
        return self._state.scheduler

    @property
    def guard_keys(self) -> frozenset[str]:
        self.kinds.add("Scheduler")
        return self._state.guard_keys

    @property
    def has_history(self) -> bool:
        return bool(self._history.memory.began)

    @property
    def all_nodes_known(self) -> bool:
        return self._state.all_nodes_known

    @property
    def masters_only(self) -> bool:
        self.kinds.add("Node")
        return self._state.master_policy.masters_only

    def node(self, name: str) -> NodeFacts | None:
        self._read_node(name)
        return self._state.nodes.get(name)

    def node_of(self, subject: Pod | Pair) -> NodeFacts:
        name = subject.node if isinstance(subject, Pod) else subject.node.name
        self._read_node(name)
        return self._state.nodes[name]

    def nodes(self) -> Collection[NodeFacts]:
        self._read("Node", Fact.ALL_NODES)
        return self._state.nodes.values()

    def any_node(self, test: Callable[[Q, NodeFacts], bool], about: Q) -> bool:
        self._read("Node", Fact.ANY_NODE, (test, about))
        return self._state.search.ask((test, about))

    def survey(self, look: Callable[[Cluster, Q], A], about: Q) -> A:
        self._read("Node", Fact.ALL_NODES)
        surveys = self._state.surveys
        reader = self.reader
        if (look, about) not in surveys:
            self.reader = None
            surveys[look, about] = look(self, about)
            self.reader = reader
        return cast(A, surveys[look, about])

    def pool(self, name: str) -> list[NodeFacts]:
        self._read("Node", Fact.POOL, name)
        return self._state.pool(name)

    def masters(self) -> list[NodeFacts]:
        return self.pool(MASTERS)

    def guards_seen(self) -> list[Taint]:
        self._read("Node", Fact.POOL, MASTERS)
        return self._state.guards_seen()

    def pods_on(self, node: str) -> Iterable[Pod]:
        self._read("Pod", Fact.PODS_ON, node)
        return self._state.pods.on(node)

    def daemons(self) -> Iterable[Daemon]:
        self._read("DaemonSet", Fact.DAEMONS)
        return self._state.daemons.values()

    def daemon_pods(self, daemonset: DaemonSet, node: str) -> Sequence[Pod]:
        self._read(
            "Pod", Fact.PODS_ON, node, self.reader == Target("DaemonSet", daemonset.namespace, daemonset.name, node)
        )
        return self._state.pods.of_daemonset(daemonset, node)

    def workload_of(self, pod: Pod) -> DaemonSet | Deployment | StatefulSet | None:
        kind, namespace, name = pod.workload_key
        found: DaemonSet | Deployment | StatefulSet | None = None
        if kind in WORKLOAD_KINDS:
            found = self.get(WORKLOAD_KINDS[kind], namespace, name)
        return found

    def replicas(self, of: Pod | Workload) -> Collection[Replica]:
        self._read("Pod", Fact.REPLICAS, key := _workload_key(of))
        return self._state.replicas.of.get(key, ())

    def hosts(self, of: Pod | Workload) -> list[str]:
        self._read("Pod", Fact.HOSTS, key := _workload_key(of))
        return sorted({node for hosts in self._state.replicas.of.get(key, {}).values() for node in hosts if node})

    def pods_of(self, workload: Workload) -> Collection[Pod]:
        self._read("Pod", Fact.PODS_OF, key := _workload_key(workload))
        return self._state.pods.of_workload(key)

    def terminating_pods_of(self, workload: Workload) -> Collection[Pod]:
        self._read("Pod", Fact.PODS_OF, key := _workload_key(workload))
        return self._state.pods.terminating.get(key, ())

    def spread_over(self, workload: Workload, label: str) -> bool:
        nodes = self._state.nodes
        first = None
        for pod in reversed(self._state.pods.of_workload(_workload_key(workload))):  # the newest stay longest
            if pod.live and (node := nodes.get(pod.node)):
                domain = node.node.labels.get(label) if label else node.name
                first = first or (pod, domain)
                if domain != first[1]:
                    # These two prove it, so the comings and goings of the others do not matter.
                    for example in (first[0], pod):
                        self._read_object(example)
                        self._read_node(example.node)
                    return True
        for pod in self.pods_of(workload):
            self._read_node(pod.node)
        return False

    def get(self, kind: Kind, namespace: str, name: str) -> Any:
        own = kind == "DaemonSet" and self._owns_the_reader(namespace, name)
        self._read(kind, Fact.OBJECT, (kind, namespace, name), own)
        return self._state.objects[kind].get((namespace, name))

    def _owns_the_reader(self, namespace: str, daemonset: str) -> bool:
        """Whether the verdict is about a bound pod that names this DaemonSet as its owner."""
        reader = self.reader
        if reader is None or reader.kind != "Pod" or not reader.node:
            return False
        pod: Pod | None = self._state.get("Pod", reader.namespace, reader.name)
        return pod is not None and pod.workload_key == ("DaemonSet", namespace, daemonset)

    def knows(self, kind: Kind, namespace: str) -> bool:
        return self._state.knows(kind, namespace)

    def last_event(self, about: Pod | Workload, *reasons: str) -> ClusterEvent | None:
        self._read("Event", Fact.EVENTS, (about.kind, about.namespace, about.name))
        return self._state.last_event(about, *reasons)

    def newest_bound_by(self, scheduler: str) -> int | None:
        self._read("Pod", Fact.ANYTHING)
        return self._state.pods.newest_bound_by(scheduler)

    def rejections(self, node: str) -> list[Rejection]:
        self._read("Pod", Fact.REJECTIONS, node)
        self._read_node(node)  # they are forgotten with it
        seen = {each.uid: each for each in self._history.memory.rejections.get(node, ())}
        for pod in self._state.pods.rejected.get(node, ()):
            if pod.uid not in seen:
                seen[pod.uid] = Rejection.of(pod, self.stamped(pod.created))
        return sorted(seen.values(), key=lambda each: (each.time, each.uid))

    def departures(self, workload: Deployment | StatefulSet) -> Sequence[Going]:
        self._read("Pod", Fact.DEPARTURES, key := _workload_key(workload))
        return [going for going in self._history.memory.departures.get(path(*key), ()) if going.still_matters]

    def short_since(self, workload: Deployment | StatefulSet) -> int | None:
        self._read_object(workload)
        return self._history.memory.short_since.get(path(workload.kind, workload.namespace, workload.name))

    def every(self, kind: Kind, namespace: str) -> Sequence[Any]:
        self._read(kind, Fact.EVERY, (kind, namespace))
        return self._state.every(kind, namespace)

    def allowances(self, pod: Pod) -> list[Allowance]:
        self._read("PodDisruptionBudget", Fact.EVERY, ("PodDisruptionBudget", pod.namespace))
        if budgets := self._state.budgets_over(pod):
            self._read("Pod", Fact.EVERY, ("Pod", pod.namespace))
        return [allowance_of(budget, self._state.layout, self) for budget in budgets]

    def node_sets(self) -> NodeSets:
        self._read("Node", Fact.ALL_NODES)
        return self._state.layout.nodes

    def why(self, pod: Pod) -> Explanation:
        return self._until_any_change(pod, None, lambda request: self._state.explain(pod, request))

    def fits_without(self, pod: Pod, others: Collection[Pod]) -> bool:
        layout = self._state.layout

        def fits(request: PodRequest) -> bool:
            with layout.without(others):
                return union(refused_now(request, layout).values()) != layout.nodes.all

        return self._until_any_change(pod, frozenset(each.name for each in others), fits)

    def _until_any_change(self, pod: Pod, question: Hashable, answer: Callable[[PodRequest], A]) -> A:
        """Works out an answer once for a pod and its siblings."""
        self._read("Pod", Fact.ANYTHING)
        self._read("Node", Fact.ALL_NODES)
        request = request_of(pod, self)
        answers = self._state.explanations
        key = (request, pod.owner, question)
        if key not in answers:
            answers[key] = answer(request)
        return cast(A, answers[key])

    def namespace(self, name: str) -> Namespace | None:
        self._read_namespace(name)
        return self._state.namespace(name)

    def imposed(self, namespace: str) -> Imposed | None:
        self._read_namespace(namespace)
        return self._state.imposed(namespace)

    def change(self, obj: Object | None, *aspects: str) -> Cause | None:
        if obj is None:
            return None
        self._read_object(obj)
        return self._history.change(obj, *aspects)

    def deletion(self, kind: Kind, namespace: str, name: str) -> Cause | None:
        if kind == "Node":
            self._read_node(name)
        else:
            self._read(kind, Fact.OBJECT, (kind, namespace, name))
        return self._history.memory.deleted.get(path(kind, namespace, name))

    def last_node(self, wish: Needs | Placement) -> FormerNode | None:
        return None if self.any_node(accepts, wish) else self._former_node(wish)

    def former_node(self, wish: Needs | Placement) -> FormerNode | None:
        self._read("Node", Fact.ALL_NODES)
        return self._former_node(wish)

    def _former_node(self, wish: Needs | Placement) -> FormerNode | None:
        for former in reversed(self._history.memory.former_nodes):
            node = former.node
            if accepts(wish, Host(node=node, name=node.name, lasting=lasting_taints(node, self.settings))):
                return former
        return None

    def stamped(self, stamp: int) -> int:
        if self.reader:
            self._state.reads.note(self.reader, self.rule, Fact.SKEW, None)
        return stamp - self.skew

    def since(self, obj: Object, aspect: str, stamp: int) -> int:
        self._read_object(obj)
        when = self._history.when_changed(obj, aspect)
        if when and not (when.earliest is not None and stamp):
            return when.time
        if not stamp:
            return self._history.memory.began or self.now
        return self.stamped(stamp)

    def passed(self, moment: int) -> bool:
        if self.now < moment and self.reader:
            self._ask_again(moment, self.reader, self.rule)
        return self.now >= moment

    def arrival(self, pod: Pod, pool: str) -> Arrival:
        self._read_object(pod)
        return self._history.arrival(pod, self.node_of(pod), pool)

    def lacked_at_landing(self, pod: Pod) -> tuple[Taint, ...]:
        self._read_object(pod)
        binding = self._history.memory.bindings.get(path("Pod", pod.namespace, pod.name))
        return binding.lacked if binding else ()

    def unguarded_periods(self, node: str, pool: str) -> list[UnguardedPeriod]:
        self._read_node(node)
        return self._history.unguarded_periods(node, pool)
