"""The parts of a policy that do nothing, and so may be mistakes."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase

from streamer.engine.state.cluster import ClusterState
from streamer.model.labels import parse_selector, selects
from streamer.model.settings import Accepted, PodMatch, Settings
from streamer.model.text import count
from streamer.model.times import millis
from streamer.policy.house import is_among
from streamer.rules.api import Reporter
from streamer.rules.registry import reported_by


def _fits(entry: PodMatch, namespace: str, labels: dict[str, str] | None) -> bool:
    if entry.namespace is not None and not fnmatchcase(namespace, entry.namespace):
        return False
    return labels is None or selects(parse_selector(entry.namespace_labels or "") or (), labels)


def _entries_without_namespace(state: ClusterState) -> list[str]:
    known: dict[str, dict[str, str] | None] = dict.fromkeys(
        namespace for objects in state.objects.values() for namespace, _ in objects if namespace
    )
    known |= {each.name: each.labels for each in state.objects["Namespace"].values()}
    which = "no namespace" if state.objects["Namespace"] else "no namespace that was read"
    return [
        f"In pool {pool.name}, the entry {entry} of `{key}` matches {which}."
        for pool in state.settings.pools
        for key, entry in pool.entries()
        if entry.can_match and not any(_fits(entry, *namespace) for namespace in known.items())
    ]


def _idle_house_rules(state: ClusterState) -> Iterator[str]:
    pods = state.objects["Pod"].values()
    sorts = {(pod.namespace, pod.owner, pod.traits): pod for pod in pods} if state.policy.house.enabled else {}
    for rule in state.policy.house.enabled:
        for key, entries in (("pods", rule.pods), ("never_beside", rule.never_beside)):
            if entries and not any(is_among(entries, pod, state.namespace) for pod in sorts.values()):
                yield f"In house rule {rule.name}, `{key}` matches no pod. Check it: {', '.join(map(str, entries))}"
        selector = parse_selector(rule.nodes) or ()
        if rule.nodes and not any(selects(selector, node.node.labels) for node in state.nodes.values()):
            yield f"House rule {rule.name} matches no node. Check its selector: {rule.nodes}"


def matches_nothing(state: ClusterState) -> list[str]:
    """Names each pool, house rule, required DaemonSet and entry of a pool's lists that fits nothing in this cluster."""
    lines = [
        f"Pool {name} matches no node. Unless it has scaled to zero, check its selector: {pool.settings.nodes}"
        for name, pool in state.policy.pools.items()
        if name not in state.pools
    ]
    lines += [
        f"Required DaemonSet {entry.namespace}/{entry.name} is required on no node. Check its selector: {entry.nodes}"
        for entry in state.settings.required_daemonsets
        if not any(selects(parse_selector(entry.nodes) or (), node.node.labels) for node in state.nodes.values())
    ]
    if state.settings.pools:
        lines += state.settings.impossible_entries() + _entries_without_namespace(state)
    return [*lines, *_idle_house_rules(state)]


def exceptions(settings: Settings, used: Counter[Accepted], now: int) -> list[str]:
    lines = [f"{count(used.total(), 'finding')} excepted."] if used.total() else []
    for each in settings.exceptions:
        if each.until and millis(each.until) <= now:
            lines.append(f"The exception {each} ({each.reason}) ended on {each.until}.")
        elif each not in used and each.rule not in reported_by(Reporter.WHATIF):
            lines.append(f"The exception {each} ({each.reason}) matches nothing.")
    return lines
