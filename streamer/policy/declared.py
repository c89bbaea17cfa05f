"""What the user has declared, parsed and arranged to be asked for every pod."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache

from streamer.model.labels import parse_selector, selects
from streamer.model.objects import Namespace, Node, Pod, Requirement, Taint, lasting_workload, workload_name
from streamer.model.settings import Accepted, PodMatch, PoolSettings, RequiredDaemonSet, Settings
from streamer.model.times import millis
from streamer.model.violations import RANK
from streamer.policy.nodes import Standing
from streamer.scheduling.taints import parse_taint

REQUIRED_RULE = "required-daemonset-missing"
_NAMESPACES = 16384


def _is_of_workload(pod: Pod, pattern: str) -> bool:
    """A CronJob's pod goes by the name of its Job, and by that of the CronJob."""
    if fnmatchcase(workload_name(pod), pattern):
        return True
    kind, name = lasting_workload(pod)
    return kind == "CronJob" and fnmatchcase(f"{kind}/{name}", pattern)


def matches(entry: PodMatch, pod: Pod, namespace: Namespace | None) -> bool | None:
    """Whether an entry whose `namespace` fits matches the pod. Returns None if the namespace's labels are unknown."""
    if entry.workload is not None and not _is_of_workload(pod, entry.workload):
        return False
    if entry.namespace_labels is None:
        return True
    if namespace is None or namespace.labels is None:
        return None
    return selects(parse_selector(entry.namespace_labels) or (), namespace.labels)


def _in_namespace(entries: tuple[PodMatch, ...], namespace: str) -> tuple[PodMatch, ...]:
    return tuple(entry for entry in entries if entry.namespace is None or fnmatchcase(namespace, entry.namespace))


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

    def standing(self, node: Node) -> Standing:
        carried = {
            guard: taint
            for guard in self.guards
            for taint in node.taints
            if taint.aspect == guard.aspect and guard.value in ("", taint.value)
        }
        missing = tuple(guard for guard in self.guards if guard not in carried)
        return Standing(self.settings.name, True, tuple(carried.values()), missing)


class Policy:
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
        self._exceptions = [(each, millis(each.until) if each.until else None) for each in settings.exceptions]
        self.allowed = lru_cache(_NAMESPACES)(self._allowed)
        self.confined = lru_cache(_NAMESPACES)(self._confined)
        self._exceptions_in = lru_cache(_NAMESPACES)(self._exceptions_for)

    def standings(self, node: Node) -> tuple[Standing, ...]:
        return tuple(pool.standing(node) for pool in self.pools.values() if selects(pool.selector, node.labels))

    def requirement(self, daemonset: tuple[str, str], node: Node) -> RequiredDaemonSet | None:
        for entry in self.required.get(daemonset, ()):
            if not entry.nodes or selects(parse_selector(entry.nodes) or (), node.labels):
                return entry
        return None

    def _allowed(self, pool: str, namespace: str, of_daemonset: bool) -> tuple[PodMatch, ...] | None:
        """The entries that can let in such a pod. None means that the pool has no list for it."""
        entries = self.pools[pool].entries_for(of_daemonset)
        return None if entries is None else _in_namespace(entries, namespace)

    def _confined(self, namespace: str) -> tuple[tuple[str, PodMatch], ...]:
        pools = self.pools.items()
        return tuple((name, entry) for name, pool in pools for entry in _in_namespace(pool.settings.confine, namespace))

    def _exceptions_for(self, rule: str, namespace: str) -> list[tuple[Accepted, int | None]]:
        return [e for e in self._exceptions if fnmatchcase(rule, e[0].rule) and fnmatchcase(namespace, e[0].namespace)]

    def exceptions(
        self, rule: str, namespace: str, name: str, workload: str, node: str
    ) -> list[tuple[Accepted, int | None]]:
        """Returns the exceptions that match a finding, each with its end, whether or not that has passed."""
        return [
            (each, end)
            for each, end in self._exceptions_in(rule, namespace)
            if fnmatchcase(name, each.name) and fnmatchcase(workload, each.workload) and fnmatchcase(node, each.node)
        ]
