"""Whether an entry of a policy is about a pod. Pools, house rules and exceptions all ask here."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from streamer.model.labels import parse_selector, selects
from streamer.model.objects import Namespace, Pod, Traits
from streamer.model.owners import workload_names
from streamer.model.settings import Accepted, PodMatch

Namespaces = Callable[[str], Namespace | None]  # looks one up by its name


def is_named(kind: str, name: str, pattern: str) -> bool:
    return any(fnmatchcase(each, pattern) for each in workload_names(kind, name))


def asks_for_traits(entry: PodMatch | Accepted) -> bool:
    return entry.pod_labels is not None or entry.requests is not None


def has_traits(entry: PodMatch | Accepted, traits: Traits) -> bool | None:
    """Tests `pod_labels` and `requests`. Returns None for a pod from a log that kept neither."""
    if not asks_for_traits(entry):
        return True
    labels, demands = traits
    if demands is None:
        return None
    if entry.requests is not None:
        resource = entry.requests.removeprefix("!")
        asked_for = any(name == resource and amount > 0 for name, amount in demands.requests)
        if asked_for == entry.requests.startswith("!"):
            return False
    return selects(parse_selector(entry.pod_labels or "") or (), dict(labels))


def matches(entry: PodMatch, pod: Pod, namespace: Namespace | None) -> bool | None:
    """Whether an entry whose `namespace` fits matches the pod. Returns None if that depends on what is unknown."""
    if entry.workload is not None:
        kind, _, name = pod.workload_key
        if not is_named(kind, name, entry.workload):
            return False
    found = has_traits(entry, pod.traits)
    if entry.namespace_labels is None or found is False:
        return found
    if namespace is None or namespace.labels is None:
        return None
    return selects(parse_selector(entry.namespace_labels) or (), namespace.labels) and found


def matches_any(entries: Iterable[PodMatch], pod: Pod, namespaces: Namespaces) -> bool | None:
    """Whether any entry whose `namespace` fits matches the pod. Returns None if that is unknown."""
    answer: bool | None = False
    for entry in entries:
        namespace = namespaces(pod.namespace) if entry.namespace_labels else None
        found = matches(entry, pod, namespace)
        if found:
            return True
        if found is None:
            answer = None
    return answer


def in_namespace(entries: tuple[PodMatch, ...], namespace: str) -> tuple[PodMatch, ...]:
    return tuple(entry for entry in entries if entry.namespace is None or fnmatchcase(namespace, entry.namespace))
