"""What the user has declared, parsed and arranged to be asked for every pod."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from streamer.model.labels import parse_selector, selects, states_a_fact
from streamer.model.objects import (
    Node,
    Pod,
    Requirement,
    Taint,
    Traits,
)
from streamer.model.settings import HOUSE, Accepted, PodMatch, PoolSettings, RequiredDaemonSet, Settings
from streamer.model.snapshot import Key
from streamer.model.times import millis
from streamer.model.violations import RANK
from streamer.policy.house import HouseRules, is_among
from streamer.policy.inferred import POOL_LABELS
from streamer.policy.matching import Namespaces, asks_for_traits, has_traits, in_namespace, is_named, matches_any
from streamer.policy.nodes import NodeFacts, PoolMembership
from streamer.policy.roles import ARBITER
from streamer.scheduling.advice import Limits
from streamer.scheduling.judge import Host
from streamer.scheduling.node_sets import NodeSet, NodeSets
from streamer.scheduling.taints import parse_taint, untolerated_guards

REQUIRED_RULE = "required-daemonset-missing"
_NAMESPACES = 16384
_SORTS_OF_NODE = 1024


def _is_reserved(host: Host) -> bool:
    return isinstance(host, NodeFacts) and any(membership.reserved for membership in host.pools)


@lru_cache(maxsize=1024)
def _with_values_from(taints: tuple[Taint, ...], guards: tuple[Taint, ...]) -> tuple[Taint, ...]:
    own = {taint.aspect: taint for taint in taints}
    return tuple(guard if guard.value else own.get(guard.aspect, guard) for guard in guards)


@dataclass(frozen=True)
class DeclaredPool:
    settings: PoolSettings
    selector: tuple[Requirement, ...]
    guards: tuple[Taint, ...]  # one without a value takes any

    def entries_for(self, of_daemonset: bool) -> tuple[PodMatch, ...] | None:
        """The entries of which a pod must match one. None means that the pool has no list for such a pod."""
        if not of_daemonset:
            return self.settings.allow
        if self.settings.allow_daemonsets is None:
            return None
        return self.settings.allow_daemonsets + (self.settings.allow or ())

    def guards_on(self, node: Node) -> tuple[Taint, ...]:
        """Returns the guards that a pod must tolerate there. One that takes any value gets the node's own."""
        return _with_values_from(node.taints, self.guards)

    def membership(self, node: Node) -> PoolMembership:
        carried = {
            guard: taint
            for guard in self.guards
            for taint in node.taints
            if taint.aspect == guard.aspect and guard.value in ("", taint.value)
        }
        missing = tuple(guard for guard in self.guards if guard not in carried)
        return PoolMembership(self.settings.name, True, tuple(carried.values()), missing)


class Breach(StrEnum):
    """The ways in which a pod can be in the wrong place. Each value is the rule that reports it."""

    INTRUDER = "pod-in-reserved-pool"
    STRAY = "pod-outside-pool"
    ON_MASTER = "pod-on-master"
    BLANKET = "blanket-toleration-on-master"


class Ban(NamedTuple):
    rule: str  # the one that would report the pod there
    reason: str
    nodes: NodeSet


class Policy:
    """Answers which pools a node is in, who may run there, which DaemonSets it needs, and which exceptions apply."""

    def __init__(self, settings: Settings) -> None:
        self.pools = {
            pool.name: DeclaredPool(
                pool, parse_selector(pool.nodes) or (), tuple(filter(None, map(parse_taint, pool.taints)))
            )
            for pool in settings.pools
        }
        self.required: dict[tuple[str, str], list[RequiredDaemonSet]] = {}  # the strictest first
        for entry in sorted(settings.required_daemonsets, key=lambda entry: -RANK[entry.severity]):
            if settings.enabled(REQUIRED_RULE):  # or it would replace other rules, and say nothing itself
                self.required.setdefault((entry.namespace, entry.name), []).append(entry)
        selectors = (parse_selector(entry.nodes) or () for entry in settings.required_daemonsets)
        self.required_label_keys = frozenset(wish.key for selector in selectors for wish in selector)
        self._exceptions = [(each, millis(each.until) if each.until else None) for each in settings.exceptions]
        self.house = HouseRules(settings)
        entries: list[PodMatch | Accepted] = [entry for pool in settings.pools for _, entry in pool.entries()]
        entries += settings.exceptions
        self.reads_traits = bool(self.house.enabled) or any(map(asks_for_traits, entries))
        self._pool_keys = sorted({wish.key for pool in self.pools.values() for wish in pool.selector})
        self._selecting = lru_cache(_SORTS_OF_NODE)(self._pools_that_select)
        self.allowed = lru_cache(_NAMESPACES)(self._allowed)
        self.confined = lru_cache(_NAMESPACES)(self._confined)
        self._exceptions_in = lru_cache(_NAMESPACES)(self._exceptions_for)

    def memberships(self, node: Node, unlabelled: Collection[str] = ()) -> tuple[PoolMembership, ...]:
        """Returns the node's membership of each pool that selects it, and in the `unlabelled` ones, which once did."""
        selecting = self._selecting(tuple(map(node.labels.get, self._pool_keys)))
        found = []
        for name, pool in self.pools.items():
            if name in selecting:
                found.append(pool.membership(node))
            elif name in unlabelled:
                found.append(replace(pool.membership(node), unlabelled=True))
        return tuple(found)

    def _pools_that_select(self, values: tuple[str | None, ...]) -> set[str]:
        """Names the pools that select a node. `values` are its own, for each label that some selector names."""
        labels = {key: value for key, value in zip(self._pool_keys, values, strict=True) if value is not None}
        return {name for name, pool in self.pools.items() if selects(pool.selector, labels)}

    def allows(self, pool: str, pod: Pod, node: Node | None, of_daemonset: bool, namespaces: Namespaces) -> bool | None:
        """Whether a pool's lists, or else its guards, let a pod onto that node. None means that this is unknown."""
        entries = self.allowed(pool, pod.namespace, of_daemonset)
        if entries is not None:
            return matches_any(entries, pod, namespaces)
        declared = self.pools[pool]
        guards = declared.guards_on(node) if node else declared.guards
        return of_daemonset or not untolerated_guards(pod.placement, guards)

    def bans(self, pod: Pod, nodes: NodeSets, namespaces: Namespaces) -> Iterator[Ban]:
        """Yields each reason for which the pod must not run on some of these nodes, before any exception."""
        for name, pool in self.pools.items():
            entries = self.allowed(name, pod.namespace, pod.of_daemonset)
            if entries is not None and not matches_any(entries, pod, namespaces):
                members = nodes.selected(pool.selector)
                yield Ban(Breach.INTRUDER, f"the policy does not allow it in pool {name}", members)
        for name, entry in self.confined(pod.namespace):
            if matches_any([entry], pod, namespaces):
                outside = nodes.all & ~nodes.selected(self.pools[name].selector)
                yield Ban(Breach.STRAY, f"the policy confines it to pool {name}", outside)
        for rule in self.house.enabled:
            if rule.nodes and is_among(rule.pods, pod, namespaces):
                selected = nodes.selected(parse_selector(rule.nodes) or ())
                forbidden = selected if rule.never_on else nodes.all & ~selected
                yield Ban(HOUSE + rule.name, f"the house rule {rule.name} forbids it", forbidden)

    def limits(self, pod: Pod, nodes: NodeSets, namespaces: Namespaces) -> Limits:
        """Returns what advice about a pod must respect, so that following it opens no violation."""
        barred = {ban.reason: ban.nodes for ban in self.bans(pod, nodes, namespaces)}
        return Limits(barred, reserved=nodes.grouped(_is_reserved).get(True, 0), may_label=self.may_label)

    def may_label(self, key: str) -> bool:
        """Whether advice may give a node that label. It must neither state a fact, nor move the node into a pool."""
        selectors = [pool.selector for pool in self.pools.values()]
        selectors += [parse_selector(rule.nodes) or () for rule in self.house.enabled]
        in_policy = key in self.required_label_keys or any(
            wish.key == key for selector in selectors for wish in selector
        )
        return not (in_policy or key in POOL_LABELS or states_a_fact(key))

    def requirement(self, daemonset: tuple[str, str], node: Node) -> RequiredDaemonSet | None:
        for entry in self.required.get(daemonset, ()):
            if ARBITER in node.labels and ARBITER not in entry.nodes:
                continue
            if not entry.nodes or selects(parse_selector(entry.nodes) or (), node.labels):
                return entry
        return None

    def _allowed(self, pool: str, namespace: str, of_daemonset: bool) -> tuple[PodMatch, ...] | None:
        """The entries that can let in such a pod. None means that the pool has no list for it."""
        entries = self.pools[pool].entries_for(of_daemonset)
        return None if entries is None else in_namespace(entries, namespace)

    def _confined(self, namespace: str) -> tuple[tuple[str, PodMatch], ...]:
        pools = self.pools.items()
        return tuple((name, entry) for name, pool in pools for entry in in_namespace(pool.settings.confine, namespace))

    def _exceptions_for(self, rule: str, namespace: str) -> list[tuple[Accepted, int | None]]:
        return [e for e in self._exceptions if fnmatchcase(rule, e[0].rule) and fnmatchcase(namespace, e[0].namespace)]

    def exceptions(
        self, time: int, rule: str, workload: Key, name: str, node: str, traits: Traits
    ) -> list[tuple[Accepted, int | None]]:
        """Returns the exceptions that cover a finding at that time, each with its end.

        `name` is that of the finding's subject. A subject that belongs to no workload stands as its own `workload`.
        """
        kind, namespace, workload_name = workload
        return [
            (each, end)
            for each, end in self._exceptions_in(rule, namespace)
            if (end is None or time < end)
            and fnmatchcase(name, each.name)
            and fnmatchcase(node, each.node)
            and is_named(kind, workload_name, each.workload)
            and has_traits(each, traits)
        ]


def protections(settings: Settings) -> list[str]:
    """Names what a policy protects, so that the loss of any of it can be told."""
    names = [f"pool {pool.name}" for pool in settings.pools]
    names += [f"required DaemonSet {each.namespace}/{each.name}" for each in settings.required_daemonsets]
    names += [f"house rule {rule.name}" for rule in settings.house_rules]
    return names
