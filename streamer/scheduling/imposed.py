"""The node selector that admission adds to a namespace's new pods."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from streamer.model.labels import format_pairs, parse_pairs, parse_selector
from streamer.model.objects import Namespace, Placement, Requirement, Scheduler, Selector

UPSTREAM_ANNOTATION = "scheduler.alpha.kubernetes.io/node-selector"
OPENSHIFT_ANNOTATION = "openshift.io/node-selector"


class Imposed(NamedTuple):
    selector: Selector
    namespace: str
    annotation: str | None  # None: the cluster's default

    def admits(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.selector)

    def __str__(self) -> str:
        source = f"the {self.annotation} annotation" if self.annotation else "the Scheduler's defaultNodeSelector"
        return f"{format_pairs(self.selector)}, which {source} imposes on namespace {self.namespace}"


def _annotation(namespace: Namespace, openshift: bool) -> tuple[str, str] | None:
    if namespace.upstream_selector is not None:
        return UPSTREAM_ANNOTATION, namespace.upstream_selector
    if openshift and namespace.openshift_selector is not None:
        return OPENSHIFT_ANNOTATION, namespace.openshift_selector
    return None


def imposed_on(namespace: Namespace, scheduler: Scheduler | None) -> Imposed | None:
    default = scheduler.default_selector if scheduler else ""
    annotation, text = _annotation(namespace, scheduler is not None) or (None, default)
    selector = parse_pairs(text)
    return Imposed(selector, namespace.name, annotation) if selector else None


def daemonset_filter(namespace: Namespace) -> tuple[Requirement, ...]:
    """Returns the selector that OpenShift's DaemonSet controller takes from a namespace. It ignores the default one."""
    annotation = _annotation(namespace, openshift=True)
    return (parse_selector(annotation[1]) if annotation else None) or ()


def without(placement: Placement, imposed: Selector) -> Placement:
    return replace(placement, selector=tuple(pair for pair in placement.selector if pair not in imposed))


def clashes(placement: Placement, imposed: Selector) -> Selector:
    """The pairs of a template for which admission refuses its pods."""
    wanted = dict(imposed)
    return tuple((key, value) for key, value in placement.selector if wanted.get(key, value) != value)
