"""Which nodes a DaemonSet's controller wants a pod on. It asks the same two questions, of fewer filters."""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.objects import DaemonSet, Placement, Requirement
from streamer.scheduling.filters import namespace_selector, node_affinity, node_name, taint_toleration
from streamer.scheduling.imposed import Imposed
from streamer.scheduling.judge import Host, Judge, Refusal
from streamer.scheduling.taints import daemon_tolerations


@lru_cache(maxsize=4096)
def as_daemon(template: Placement) -> Placement:
    """A DaemonSet's template, with the tolerations that its controller adds."""
    return replace(template, tolerations=template.tolerations + daemon_tolerations(template.host_network))


@lru_cache(maxsize=4096)
def _judges(placement: Placement, namespace_filter: tuple[Requirement, ...], now: bool) -> tuple[Judge, ...]:
    judges = [
        node_name.prepare(placement),
        node_affinity.prepare(placement),
        namespace_selector.prepare(namespace_filter),
        taint_toleration.prepare_current(placement) if now else taint_toleration.prepare_lasting(placement),
    ]
    return tuple(filter(None, judges))


class Daemon(Struct, frozen=True, gc=False):
    """A DaemonSet as its controller and admission see it."""

    obj: DaemonSet
    placement: Placement  # with the tolerations that the controller adds
    namespace_filter: tuple[Requirement, ...]
    imposed: Imposed | None
    judges: tuple[Judge, ...]  # prepared once, since a new node asks every DaemonSet
    label_keys: frozenset[str]  # the labels of a node that it, its namespace or admission looks at

    @classmethod
    def of(cls, obj: DaemonSet, namespace_filter: tuple[Requirement, ...], imposed: Imposed | None) -> "Daemon":
        placement = as_daemon(obj.placement)
        keys = node_affinity.label_keys(placement) | {requirement.key for requirement in namespace_filter}
        keys |= {key for key, _ in imposed.selector} if imposed else set()
        judges = _judges(placement, namespace_filter, now=False)
        return cls(obj, placement, namespace_filter, imposed, judges, frozenset(keys))

    def __repr__(self) -> str:
        return f"Daemon({self.obj!r}, {self.namespace_filter!r}, {self.imposed!r})"

    @property
    def title(self) -> str:
        return f"DaemonSet {self.obj.namespace}/{self.obj.name}"

    def refusal(self, host: Host, now: bool = False) -> Refusal | None:
        """The first reason why it is not eligible for the node. Transient taints count only if `now` is set.

        Taints are judged last, so a refusal by a taint means that nothing else is in the way.
        """
        for judge in _judges(self.placement, self.namespace_filter, now=True) if now else self.judges:
            if (refusal := judge(host)) is not None:
                return refusal
        return None
