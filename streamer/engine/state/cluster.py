"""The cluster as it is now: its objects, what follows from them, and what has changed since the rules were asked."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any, cast

from msgspec.structs import replace

from streamer.engine.state.inferred_guards import Inference
from streamer.engine.state.node_search import NodeSearch
from streamer.engine.state.pods import PodIndex, discard
from streamer.engine.state.reads import Fact, Reads
from streamer.engine.state.replicas import Replicas
from streamer.engine.state.unlabelled import UnlabelledNodes
from streamer.model.checkpoint import MASTERS, Memory, Target
from streamer.model.kinds import KINDS, WORKLOAD_KINDS, Kind
from streamer.model.labels import selects
from streamer.model.objects import (
    NODE_POOL,
    ClusterEvent,
    Name,
    Namespace,
    Node,
    NodePool,
    Object,
    Pod,
    PodDisruptionBudget,
    Scheduler,
    Taint,
    Traits,
    Workload,
)
from streamer.model.settings import Accepted, Settings
from streamer.model.snapshot import Key
from streamer.policy import nodes as node_rules
from streamer.policy.declared import Policy
from streamer.policy.inferred import inferred_pool
from streamer.policy.nodes import MasterPolicy, NodeFacts
from streamer.rules.api import Daemon
from streamer.scheduling.budgets import Allowance, allowance_of
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.imposed import Imposed, daemonset_filter, imposed_on
from streamer.scheduling.judge import Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.pod_request import PodRequest
from streamer.scheduling.pods_by_labels import BySelector
from streamer.scheduling.taints import HARD

Transition = tuple[NodeFacts | None, NodeFacts | None]  # a node in some pool, before and after a change


@dataclass
class Changed:
    """What has changed since the rules were last asked. `Subjects.take_stale` turns it into targets, and empties it."""

    everything: bool = False
    pods: list[Pod] = field(default_factory=list)  # as they were and as they are
    nodes: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    workloads: set[tuple[Kind, Name]] = field(default_factory=set)  # and NodePools


class ClusterState:
    """Holds the latest version of each object, and what follows from them.

    That is each node's pools and guards, each DaemonSet as its controller sees it, and indexes of the pods. All of it
    is right again by the time that `put` returns, except the guards of inferred pools, which wait for `infer_guards`.
    Each change is noted in `changed` and `reads`, so that the verdicts that rest on it are asked for again. It knows
    nothing of time or of causes. A few facts about pools outlast the objects that showed them: see `remembered`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = Policy(settings)
        self.inference = Inference()
        self.unlabelled = UnlabelledNodes()
        self.objects: dict[Kind, dict[Name, Any]] = {kind: {} for kind in KINDS}
        self.nodes: dict[str, NodeFacts] = {}
        self.pools: dict[str, set[str]] = {}
        self.daemons: dict[Name, Daemon] = {}
        self.workloads: dict[str, set[tuple[Kind, str]]] = {}  # by namespace
        self.pods = PodIndex()
        self.scheduler: Scheduler | None = None
        self.guard_keys = node_rules.guard_keys(settings, openshift=False)
        self.master_policy = MasterPolicy(None, False, False)
        self.master_taints: set[Taint] = set()  # every possible guard ever seen on a master
        self.all_nodes_known = True
        self.context = ""  # of a kubeconfig, if one is known
        self.listed: Collection[Kind] = ()  # the kinds that have been read
        self.known_in: dict[Kind, set[str]] = {}  # for a kind that is known in only these namespaces
        self.reads = Reads()
        self.changed = Changed(everything=True)
        self.search = NodeSearch(self.nodes, self.reads.readers[Fact.ANY_NODE])
        self.transitions: list[Transition] = []
        self.surveys: dict[Hashable, Any] = {}  # answers about all the nodes, until one of them changes
        self.explanations: dict[Hashable, Any] = {}  # answers about where a pod fits, until anything changes
        self.layout = Layout(self.nodes, self.objects["Pod"], self.objects["Namespace"])
        self._names: dict[tuple[Kind, str], set[str]] = {}  # by namespace, for the kinds that `every` gives
        self._budgets: dict[str, BySelector[PodDisruptionBudget]] = {}  # by namespace, until one there changes
        self._pools_of_machine_sets: set[str] = set()
        self._events: dict[Key, list[ClusterEvent]] = {}  # by what they are about
        self._replicas: Replicas | None = None

    @property
    def replicas(self) -> Replicas:
        """The pods of each workload. The index is built when a rule first asks, which may be never."""
        if self._replicas is None:
            self._replicas = Replicas(self.reads)
            for pod in self.objects["Pod"].values():
                self._replicas.pod_changed(None, pod, self.nodes)
        return self._replicas

    def pool(self, name: str) -> list[NodeFacts]:
        return [self.nodes[node] for node in sorted(self.pools.get(name, ()))]

    def get(self, kind: Kind, namespace: str, name: str) -> Any:
        return self.objects[kind].get((namespace, name))

    def workload_key(self, kind: str, namespace: str, name: str) -> Key:
        """Returns the workload that an object belongs to. Anything but a pod with an owner is its own."""
        pod: Pod | None = self.objects["Pod"].get((namespace, name)) if kind == "Pod" else None
        return pod.workload_key if pod else (kind, namespace, name)

    def traits(self, kind: str, namespace: str, name: str) -> Traits:
        """The labels and demands of a pod, or of a workload's pods. Any other object has none."""
        obj = self.objects[kind].get((namespace, name)) if kind in self.objects else None
        return obj.traits if isinstance(obj, Pod | Workload) else ((), None)

    def exceptions(self, time: int, rule: str, target: Target) -> list[tuple[Accepted, int | None]]:
        """Returns the policy's exceptions that cover a finding at that time, each with its end."""
        if not self.settings.exceptions:
            return []
        workload = self.workload_key(target.kind, target.namespace, target.name)
        traits = self.traits(target.kind, target.namespace, target.name)
        return self.policy.exceptions(time, rule, workload, target.name, target.node, traits)

    def workload(self, key: Key) -> Workload | None:
        """Returns a DaemonSet, Deployment or StatefulSet, if that was read."""
        kind = WORKLOAD_KINDS.get(key[0])
        return self.objects[kind].get(key[1:]) if kind else None

    def node(self, name: str) -> NodeFacts | None:
        return self.nodes.get(name)

    def workload_of(self, pod: Pod) -> Workload | None:
        return self.workload(pod.workload_key)

    def explain(self, pod: Pod, request: PodRequest, refused: Refused | None = None) -> Explanation:
        """Says where the scheduler would put a pod now and, if nowhere, the smallest fix that the policy allows."""
        return Explanation(
            request, self.layout, lambda: self.policy.limits(pod, self.layout.nodes, self.namespace), refused
        )

    def every(self, kind: Kind, namespace: str) -> list[Any]:
        names = self._names.get((kind, namespace))
        return [self.objects[kind][namespace, name] for name in sorted(names)] if names else []

    def budgets_over(self, pod: Pod) -> list[PodDisruptionBudget]:
        """Returns the budgets that cover a pod, by name."""
        if ("PodDisruptionBudget", pod.namespace) not in self._names:
            return []
        index = self._budgets.get(pod.namespace)
        if index is None:
            index = self._budgets[pod.namespace] = BySelector()
            for budget in self.every("PodDisruptionBudget", pod.namespace):
                index.add(budget.selector, budget)
        return sorted(index.matching(pod.labels), key=lambda budget: budget.name)

    def allowances(self, pod: Pod) -> list[Allowance]:
        return [allowance_of(budget, self.layout, self) for budget in self.budgets_over(pod)]

    def last_event(self, about: Pod | Workload, *reasons: str) -> ClusterEvent | None:
        """Returns the newest Event about an object that has one of these reasons or, given none, any."""
        found = [
            event
            for event in self._events.get((about.kind, about.namespace, about.name), ())
            if (not reasons or event.reason in reasons)
            and (event.about_kind != about.kind or event.about_uid in (about.uid, ""))  # and not of a namesake
        ]
        return max(found, key=lambda event: (event.created, event.name), default=None)

    def namespace(self, name: str) -> Namespace | None:
        return self.objects["Namespace"].get(("", name))

    def imposed(self, namespace: str) -> Imposed | None:
        found = self.namespace(namespace)
        return imposed_on(found, self.scheduler) if found else None

    def guards_seen(self) -> list[Taint]:
        return sorted(taint for taint in self.master_taints if taint.key in self.guard_keys)

    def knows(self, kind: Kind, namespace: str) -> bool:
        """Whether the objects of that kind were read in that namespace. A dump may hold only some."""
        return kind in self.listed and (kind not in self.known_in or namespace in self.known_in[kind])

    def remembered(self, memory: Memory) -> Memory:
        """Adds to a history's memory what this state knows, and no object shows any more."""
        return replace(
            memory,
            master_taints=self.master_taints,
            carried_by_all=self.inference.carried_by_all,
            tenants=self.unlabelled.tenants,
        )

    def recall(self, memory: Memory) -> None:
        """Takes over what an earlier state `remembered`. Call it once the objects have been put."""
        self.master_taints |= memory.master_taints
        self.refresh_policy()
        self.inference.carried_by_all = {pool: set(taints) for pool, taints in memory.carried_by_all.items()}
        self.inference.unsettle_all()
        for name, pools in memory.tenants.items():
            for pool, uids in pools.items():
                self.unlabelled.left(
                    name, pool, (pod for pod in self.pods.on(name) if pod.uid in uids and pod.ordinary)
                )
            self._refresh_node(name)

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = Policy(settings)
        self._scheduler_changed()
        for _, name in self.objects["NodePool"]:
            self._node_pool_changed(name)
        self._machine_sets_changed()
        for name in sorted(self.nodes):
            self._refresh_node(name)
        self.refresh_policy()

    def infer_guards(self, whole: bool) -> None:
        """Works out the guards of the inferred pools. Call it after changes, and before the rules are asked.

        `whole` says that every node has been listed, so that "all of a pool's nodes" means something.
        """
        for pool in self.inference.settle(whole):
            for name in sorted(self.pools.get(pool, ())):
                self._refresh_node(name)

    def put(self, kind: Kind, name: Name, new: Object | None) -> None:
        """Add, replace or (with None) remove an object."""
        store = self.objects[kind]
        old = store.pop(name, None)  # or the dictionary would keep the old key, and a second copy of the name
        if new is not None:
            store[name] = new
        if kind == "Event":
            self._event_changed(old, cast("ClusterEvent | None", new))
            return
        if self.explanations:
            self.explanations.clear()
        self.reads.changed(Fact.ANYTHING)
        if kind == "Pod":
            self._pod_changed(old, cast("Pod | None", new))
        elif kind == "Node":
            self._refresh_node(name[1])
            self.refresh_policy()
        elif kind == "Namespace":
            self._namespace_changed(name[1])
        elif kind == "Scheduler":
            self._scheduler_changed()
        elif kind in ("DaemonSet", "Deployment", "StatefulSet"):
            self._workload_changed(kind, name, old, cast("Workload | None", new))
        elif kind in ("PersistentVolume", "PersistentVolumeClaim"):
            self.reads.changed(Fact.OBJECT, (kind, *name))
        else:
            self._other_changed(kind, name, existed=old is not None, exists=new is not None)

    def _event_changed(self, old: ClusterEvent | None, new: ClusterEvent | None) -> None:
        if old is not None:
            discard(self._events, old.subject, old)
            self.reads.changed(Fact.EVENTS, old.subject)
        if new is not None:
            self._events.setdefault(new.subject, []).append(new)
            self.reads.changed(Fact.EVENTS, new.subject)

    def _other_changed(self, kind: Kind, name: Name, existed: bool, exists: bool) -> None:
        if exists:
            self._names.setdefault((kind, name[0]), set()).add(name[1])
        elif existed:
            discard(self._names, (kind, name[0]), name[1])
        self.reads.changed(Fact.OBJECT, (kind, *name))
        self.reads.changed(Fact.EVERY, (kind, name[0]))
        if kind == "PodDisruptionBudget":
            self._budgets.pop(name[0], None)
        elif kind == "NodePool":
            self._node_pool_changed(name[1])
        elif kind == "MachineSet":
            self.changed.workloads.add((kind, name))
            self._machine_sets_changed()

    def _machine_sets_changed(self) -> None:
        """Sets the guards of each inferred pool to the taints that all its MachineSets give, if there are any."""
        shared: dict[str, set[Taint]] = {}
        for each in self.objects["MachineSet"].values():
            if pool := inferred_pool(Node(name=each.name, labels=each.labels)):
                taints = set(node_rules.lasting_taints(each, self.settings))
                shared[pool] = shared.get(pool, taints) & taints
        for pool in self._pools_of_machine_sets | shared.keys():
            self.inference.state_guards(pool, tuple(sorted(shared.get(pool, ()))) or None)
        self._pools_of_machine_sets = set(shared)

    def _node_pool_changed(self, name: str) -> None:
        pool: NodePool | None = self.get("NodePool", "", name)
        guards = node_rules.lasting_taints(pool, self.settings) if pool else None
        self.inference.state_guards(f"{NODE_POOL}={name}", guards)
        self.changed.workloads.add(("NodePool", ("", name)))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None:
            self.pods.update(old, False)
            self.layout.count(old, -1)
            self.changed.pods.append(old)
            if new is None:
                self.pods.count(old.namespace, -1)
        if new is not None:
            self.pods.update(new, True)
            self.layout.count(new, 1)
            if not self.changed.everything:
                self.changed.pods.append(new)
            if old is None:
                self.pods.count(new.namespace, 1)
        if old is None or new is None or old.placement is not new.placement or old.ordinary != new.ordinary:
            if new is not None and new.ordinary:
                self.inference.use(new.placement, 1)
            if old is not None and old.ordinary:
                self.inference.use(old.placement, -1)
        if self._replicas:
            self._replicas.pod_changed(old, new, self.nodes)
        for pod in (old, new):
            if pod is not None and pod.apiserver:
                self._refresh_node(pod.node)
                self.refresh_policy()
        if old and old.node in self.unlabelled.tenants:
            stays = new is not None and new.ordinary and new.node == old.node
            if not stays and self.unlabelled.pod_ended(old):
                self._refresh_node(old.node)

    def _note_lost_labels(self, old: NodeFacts, node: Node | None) -> None:
        """Notes each declared pool that selected a node until this change of it, or its deletion."""
        for membership in old.pools:
            pool = self.policy.pools.get(membership.pool)
            if pool is None or membership.unlabelled or (node and selects(pool.selector, node.labels)):
                continue
            allowed = (
                pod
                for pod in self.pods.on(old.name)
                if pod.ordinary
                and self.policy.allows(membership.pool, pod, old.node, False, self.namespace) is not False
            )
            self.unlabelled.left(old.name, membership.pool, allowed)

    def _refresh_node(self, name: str) -> None:
        node: Node | None = self.objects["Node"].get(("", name))
        old = self.nodes.get(name)
        new = None
        if old is not None and old.node is not node:
            self._note_lost_labels(old, node)
        if node is not None:
            master = node_rules.is_master(node, bool(self.pods.apiservers.get(name)))
            declared = self.policy.memberships(node, self.unlabelled.pools_of(name))
            for membership in declared:
                if not membership.unlabelled and membership.pool in self.unlabelled.pools_of(name):
                    self.unlabelled.forget(name, membership.pool)
            pool = None if master or declared else inferred_pool(node)
            inferred = self.inference.place(name, pool, node_rules.lasting_taints(node, self.settings) if pool else ())
            new = node_rules.facts(node, master, declared or inferred, self.master_policy, self.settings)
        else:
            self.inference.place(name, None, ())
        if new == old:
            return
        if new is None:
            del self.nodes[name]
        else:
            self.nodes[name] = new
        self.surveys.clear()
        self.explanations.clear()
        self.layout.node_changed()
        if self._replicas and (old and old.node.platform) != (new and new.node.platform):
            for pod in self.pods.on(name):
                self._replicas.count(pod, new, 1)
                self._replicas.count(pod, old, -1)
        if new and new.master:
            possible = node_rules.guard_keys(self.settings, openshift=False)
            self.master_taints.update(t for t in new.node.taints if t.effect in HARD and t.key in possible)
        for membership in old.pools if old else ():
            discard(self.pools, membership.pool, name)
            self.reads.changed(Fact.POOL, membership.pool)
        for membership in new.pools if new else ():
            self.pools.setdefault(membership.pool, set()).add(name)
            self.reads.changed(Fact.POOL, membership.pool)
        if (old and old.pools) or (new and new.pools):
            self.transitions.append((old, new))
        self.changed.nodes.add(name)
        self.reads.changed(Fact.NODE, name)
        self.reads.changed(Fact.ALL_NODES)
        for question in self.search.node_changed(name, old, new):
            self.reads.changed(Fact.ANY_NODE, question)

    def refresh_policy(self) -> None:
        """Works out the facts about the whole cluster that decide whether a master is dedicated."""
        masters = self.pools.get(MASTERS, ())
        policy = MasterPolicy(
            self.scheduler.masters_schedulable if self.scheduler else None,
            self.all_nodes_known and bool(masters) and len(masters) == len(self.nodes),
            bool(self.guards_seen()),
        )
        if policy != self.master_policy:
            self.master_policy = policy
            self.changed.everything = True
            for name in sorted(masters):
                self._refresh_node(name)

    def _scheduler_changed(self) -> None:
        self.scheduler = self.objects["Scheduler"].get(("", "cluster"))
        self.guard_keys = node_rules.guard_keys(self.settings, self.scheduler is not None)
        self.refresh_policy()
        for name in self.objects["DaemonSet"]:
            self._refresh_daemon(name)
        self.changed.everything = True

    def _namespace_changed(self, namespace: str) -> None:
        self.changed.namespaces.add(namespace)
        self.reads.changed(Fact.NAMESPACE, namespace)
        for kind, name in self.workloads.get(namespace, ()):
            if kind == "DaemonSet":
                self._refresh_daemon((namespace, name))

    def _workload_changed(self, kind: Kind, name: Name, old: Workload | None, new: Workload | None) -> None:
        if new is None:
            discard(self.workloads, name[0], (kind, name[1]))
        else:
            self.workloads.setdefault(name[0], set()).add((kind, name[1]))
        if kind == "DaemonSet" and old and new and replace(old, progress=new.progress) == new:
            return None  # no rule reads its status, and judging it again would take every node
        if kind == "DaemonSet":
            self._refresh_daemon(name)
        else:
            for workload, step in ((new, 1), (old, -1)):
                if workload:
                    self.inference.use(workload.placement, step)
        self.changed.workloads.add((kind, name))
        self.reads.changed(Fact.OBJECT, (kind, *name))

    def _refresh_daemon(self, name: Name) -> None:
        daemonset = self.objects["DaemonSet"].get(name)
        namespace = self.namespace(name[0])
        if daemonset is None or daemonset.terminating or (self.scheduler and namespace is None):
            self.daemons.pop(name, None)
        else:
            wanted = daemonset_filter(namespace) if self.scheduler and namespace else ()
            self.daemons[name] = Daemon.of(daemonset, wanted, self.imposed(name[0]))
        self.changed.workloads.add(("DaemonSet", name))
        self.reads.changed(Fact.DAEMONS)
