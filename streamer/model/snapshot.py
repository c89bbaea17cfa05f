"""A cluster at one moment, with what is known to be missing from the picture."""

from dataclasses import dataclass, field

from streamer.model.objects import Kind, Node, Object


@dataclass
class Snapshot:
    objects: dict[tuple[Kind, str, str], Object] = field(default_factory=dict)
    kinds: set[Kind] = field(default_factory=set)  # those that were read; any other is unknown, not empty
    incomplete: set[Kind] = field(default_factory=set)  # a damaged file may have held more of these
    namespaces: dict[Kind, set[str]] = field(default_factory=dict)  # for a kind that was read in only these
    unread: list[str] = field(default_factory=list)  # what could not be read, and why
    taken: int | None = None  # by the API server's clock, for a live cluster
    context: str | None = None  # of the kubeconfig, for a live cluster

    def add(self, obj: Object) -> None:
        self.objects[obj.kind, obj.namespace, obj.name] = obj

    @property
    def looks_like_openshift(self) -> bool:
        return any(isinstance(obj, Node) and "node.openshift.io/os_id" in obj.labels for obj in self.objects.values())
