"""What each check is asked about, and which of those a change may have affected."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from msgspec.structs import astuple

from streamer.engine.state.cluster import Changed, ClusterState
from streamer.model.checkpoint import Target
from streamer.model.kinds import Kind
from streamer.model.objects import Name, Pod, Workload
from streamer.model.settings import Settings
from streamer.model.violations import Subject, Violation
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Check, Pair, Rules, Scope
from streamer.rules.house import HouseCheck, house_rules

Checks = tuple[Check[Any], ...]
_MAKE_NODES: tuple[Kind, ...] = ("NodePool", "MachineSet")
_NOTHING: tuple[Checks, Any] = ((), None)


def enabled_checks(rules: Rules, settings: Settings) -> list[Check[Any]]:
    return [
        check
        for rule in (*rules.values(), *house_rules(settings).values())
        if settings.enabled(rule.name)
        for check in rule.checks
        if check.wanted(settings)
    ]


def target_of(violation: Violation) -> Target:
    subject = violation.subject
    return Target(cast(Kind, subject.kind), subject.namespace or "", subject.name, violation.node or "")


class _OnNode(NamedTuple):
    """The checks that apply to one node."""

    node: Checks = ()
    pods: Checks = ()
    daemonsets: Checks = ()
    house: frozenset[str] = frozenset()  # by rule, since few of them are about any one pod

    @property
    def judges_pods(self) -> bool:
        return bool(self.pods or self.house)


_NONE = _OnNode()


class Subjects:
    """Turns a target into the checks that apply to it and the subject that they are given.

    It also turns the state's note of what has changed into the targets that must be judged again. `failed` is told of a
    rule that raises while its checks are being chosen.
    """

    def __init__(self, state: ClusterState, rules: Rules, failed: Callable[[str, Exception], None]) -> None:
        self._state = state
        self._rules = rules
        self._failed = failed
        self.aside: set[str] = set()  # the rules that have raised, and are not asked
        self._known = state.listed
        self._on_node: dict[str, _OnNode] = {}
        self._shared: dict[_OnNode, _OnNode] = {}  # most nodes have the same checks, and share one tuple
        self._as_judged: dict[str, NodeFacts] = {}  # each node as it was at the last review
        self.reconfigure()

    def reconfigure(self) -> None:
        """Takes up the checks that the state's settings enable."""
        self._enabled = enabled_checks(self._rules, self._state.settings)
        self._by_shape = {(check.rule, *shape): check for check in self._enabled for shape in check.shapes}
        self.use(self._known)

    def use(self, known: Collection[Kind]) -> None:
        """From now on, asks only the checks that need no other kinds than these.

        The state is told too, so that what a rule learns from `knows` agrees with which rules are asked.
        """
        self._known = self._state.listed = known = frozenset(known)
        able = [check for check in self._enabled if known.issuperset(check.needs) and check.rule not in self.aside]
        self._house = {check.rule: check for check in able if isinstance(check, HouseCheck)}
        built_in = [check for check in able if check.rule not in self._house]
        self._active = {scope: tuple(check for check in built_in if check.scope is scope) for scope in Scope}
        self._pending = self._active[Scope.PENDING_POD]
        self._workloads = self._active[Scope.WORKLOAD]
        self._pending_of_daemons = tuple(check for check in self._pending if check.with_daemon_pods)
        self._state.changed.everything = True

    def set_aside(self, rule: str) -> None:
        self.aside.add(rule)
        self.use(self._known)

    def take_back(self) -> None:
        """Asks the rules that were set aside again."""
        self.aside.clear()
        self.use(self._known)

    def check(self, rule: str, target: Target) -> Check[Any] | None:
        """The check of that rule that is about such a target, or None if the rule is switched off."""
        return self._by_shape.get((rule, target.kind, bool(target.node)))

    def find(self, target: Target) -> tuple[Checks, Any]:
        """The checks to ask about a target, and the subject that they are given. That is None if it does not exist."""
        state = self._state
        kind = target.kind
        namespace = target.namespace
        name = target.name
        node_name = target.node
        if kind == "Pod":
            pod = state.objects["Pod"].get((namespace, name))
            if pod is None or pod.node != node_name or pod.finished or pod.mirror:
                return _NOTHING
            if node_name:
                if (on := self._on_node.get(node_name)) is None:
                    return _NOTHING
                checks = on.pods
                if pod.pull_fails or pod.unstarted_since:
                    checks += self._active[Scope.STARTING_POD]
                if on.house and (rules := on.house & state.policy.house.maybe_about(pod)):
                    checks += tuple(self._house[rule] for rule in sorted(rules) if rule in self._house)
                return checks, pod
            return (self._pending_of_daemons if pod.of_daemonset else self._pending), pod
        if not node_name and kind == "DaemonSet":
            return self._daemonset(namespace, name)
        if kind in _MAKE_NODES:
            pool = state.get(kind, namespace, name)
            return (self._active[Scope.NODE_POOL], pool) if pool else _NOTHING
        if not node_name:
            obj = state.objects[kind].get((namespace, name))
            return (self._workloads, obj) if obj and not obj.terminating else _NOTHING
        if (node := state.nodes.get(node_name)) is None:
            return _NOTHING
        if kind == "Node":
            return self._on_node[node_name].node, node
        if (daemon := state.daemons.get(key := (namespace, name))) is None:
            return _NOTHING
        has_pod: bool | None = state.pods.runs(daemon.obj, node_name)
        if not has_pod and state.known_in and not state.knows("Pod", namespace):
            has_pod = None
        required = state.policy.requirement(key, node.node) if key in state.policy.required else None
        return self._on_node[node_name].daemonsets, Pair(daemon, node, daemon.refusal(node), has_pod, required)

    def _daemonset(self, namespace: str, name: str) -> tuple[Checks, Any]:
        state = self._state
        if daemon := state.daemons.get((namespace, name)):
            return self._active[Scope.DAEMONSET], daemon
        found = state.objects["DaemonSet"].get((namespace, name))
        required = state.policy.required.get((namespace, name))
        if required and (found is None or found.terminating) and state.knows("DaemonSet", namespace):
            return self._active[Scope.ABSENT_DAEMONSET], required[0]
        return _NOTHING

    def identity(self, target: Target) -> Subject | None:
        """The object that has the target's name now, with its uid."""
        kind, namespace, name, node = astuple(target)
        obj = self._state.objects[kind].get((namespace, name))
        if kind == "DaemonSet" and not node and (obj is None or obj.terminating):
            return Subject(kind, namespace, name)  # one that should exist
        return Subject(kind, namespace or None, name, obj.uid) if obj else None

    def gone(self, subject: Subject, target: Target) -> bool:
        """Whether a violation's subject, or its node, has been deleted."""
        if target.node and target.node not in self._state.nodes:
            return True
        never_was = target.kind == "DaemonSet" and not target.node and not subject.uid
        if never_was:
            return False
        obj = self._state.objects[target.kind].get((target.namespace, target.name))
        return subject != self.identity(target) or (isinstance(obj, Workload) and obj.terminating)

    def undecided(self, target: Target) -> bool:
        """Whether the target is a DaemonSet that cannot be judged yet, as on OpenShift without its namespace."""
        state = self._state
        kind, namespace, name, node = astuple(target)
        if kind != "DaemonSet" or (namespace, name) in state.daemons or (node and node not in state.nodes):
            return False
        daemonset = state.objects[kind].get((namespace, name))
        return daemonset is not None and not daemonset.terminating

    def take_stale(self) -> Iterable[Target]:
        """The targets that changes since the last call may have affected. One may come twice."""
        state = self._state
        changed = state.changed
        reads = state.reads
        for pod in changed.pods:
            self._pod_changed(pod)
        changed.pods.clear()
        stale = reads.stale
        reads.stale = set()
        if not (changed.everything or changed.nodes or changed.namespaces or changed.workloads):
            return stale
        state.changed = Changed()
        if changed.everything:
            stale.update(reads.by_target)
        return self._around(changed, stale)

    def _pod_changed(self, pod: Pod) -> None:
        """Marks the verdicts on a pod, and those that have read it."""
        reads = self._state.reads
        node = pod.node
        on = self._on_node.get(node, _NONE)
        by_house_rule = on.house and self._state.policy.house.maybe_about(pod)
        if not node or pod.pull_fails or pod.unstarted_since or on.pods or by_house_rule:
            reads.stale.add(Target("Pod", pod.namespace, pod.name, node))
        if pod.owner is not None and pod.owner.kind == "DaemonSet" and (node := node or pod.pinned):
            reads.stale.add(Target("DaemonSet", pod.namespace, pod.owner.name, node))
        reads.pod_changed(pod, node)

    def _around(self, changed: Changed, stale: set[Target]) -> Iterator[Target]:
        """The `stale` targets, and each whose subject, node or namespace is among what has `changed`."""
        state = self._state
        nodes = changed.nodes | state.nodes.keys() if changed.everything else changed.nodes
        before = {name: self._choose_checks(name) for name in nodes}
        yield from stale
        for name in nodes:
            on = self._on_node.get(name, _NONE)
            if on.node or before[name].node:
                yield Target("Node", "", name, name)
            yield from self._on_a_changed_node(name, before[name], changed.everything)
        for kind, (namespace, name) in changed.workloads:
            if changed.everything and (namespace, name) in state.objects[kind]:
                continue  # it comes with all the others
            yield Target(kind, namespace, name, "")
            if kind == "DaemonSet":
                yield from (Target(kind, namespace, name, node) for node in state.nodes.keys() | nodes)
                yield from [Target("Pod", namespace, pod.name, pod.node) for pod in state.pods.naming(namespace, name)]
        if changed.everything:
            yield from (Target("Pod", *pod, "") for pod in state.pods.pending())
            yield from (Target(kind, *pool, "") for kind in _MAKE_NODES for pool in state.objects[kind])
        if changed.everything or changed.namespaces:
            yield from (Target("DaemonSet", *required, "") for required in state.policy.required)
        for namespace in state.workloads if changed.everything else changed.namespaces:
            yield from (Target(kind, namespace, name, "") for kind, name in state.workloads.get(namespace, ()))
        if not changed.everything and any(map(state.pods.any_in, changed.namespaces)):
            for (namespace, name), pod in state.objects["Pod"].items():
                if namespace in changed.namespaces:
                    yield Target("Pod", namespace, name, pod.node)

    def _on_a_changed_node(self, name: str, before: _OnNode, everything: bool) -> list[Target]:
        """Returns the pods and DaemonSets on a node that every rule must be asked about.

        Where the change bears on single checks of the pods, it puts only their verdicts in doubt.
        """
        state = self._state
        on = self._on_node.get(name, _NONE)
        was = self._as_judged.pop(name, None)
        now = state.nodes.get(name)
        if now is not None:
            self._as_judged[name] = now
        rules: Collection[str] = ()
        daemonsets: Iterable[Name] = state.objects["DaemonSet"]
        if everything or was is None or now is None or was.node.uid != now.node.uid:
            every_pod = on.judges_pods or before.judges_pods
        else:
            every_pod = on.house != before.house
            rules = self._rules_affected(before.pods, on.pods, was, now)
            if not self._rules_affected(before.daemonsets, on.daemonsets, was, now):
                daemonsets = self._daemonsets_that_read(was.node.labels, now.node.labels)
        stale = [Target("DaemonSet", namespace, daemonset, name) for namespace, daemonset in daemonsets]
        for pod in state.pods.on(name):
            if every_pod or pod.pull_fails or pod.unstarted_since:
                stale.append(Target("Pod", pod.namespace, pod.name, name))
                continue
            for rule in rules:
                state.reads.in_doubt.add((Target("Pod", pod.namespace, pod.name, name), rule))
        return stale

    def _rules_affected(self, before: Checks, after: Checks, was: NodeFacts, now: NodeFacts) -> set[str]:
        """Returns the rules whose checks have begun or ceased to apply to a node, or take something else from it."""
        rules = {check.rule for check in before if check not in after}
        for check in after:
            try:
                if check not in before or check.depends_on(was) != check.depends_on(now):
                    rules.add(check.rule)
            except Exception as error:
                self._failed(check.rule, error)
        return rules

    def _daemonsets_that_read(self, old: Mapping[str, str], new: Mapping[str, str]) -> Iterable[Name]:
        """Returns the DaemonSets on which some label bears that differs between the two."""
        if old == new:
            return ()
        state = self._state
        keys = {key for key, _ in old.items() ^ new.items()}
        if not state.policy.required_label_keys.isdisjoint(keys):
            return state.objects["DaemonSet"]
        return [name for name, daemon in state.daemons.items() if not daemon.label_keys.isdisjoint(keys)]

    def _choose_checks(self, name: str) -> _OnNode:
        """Decides afresh which checks apply to a node. Returns the checks that applied until now."""
        before = self._on_node.pop(name, _NONE)
        node = self._state.nodes.get(name)
        if node is not None:
            scopes = (Scope.NODE, Scope.BOUND_POD, Scope.DAEMONSET_ON_NODE)
            own, pods, daemonsets = [tuple([c for c in self._active[s] if self._applies(c, node)]) for s in scopes]
            house = frozenset(rule for rule, check in self._house.items() if self._applies(check, node))
            on = _OnNode(own, pods, daemonsets, house)
            self._on_node[name] = self._shared.setdefault(on, on)
        return before

    def _applies(self, check: Check[Any], node: NodeFacts) -> bool:
        try:
            return check.applies_to(node)
        except Exception as error:
            self._failed(check.rule, error)
            return False
