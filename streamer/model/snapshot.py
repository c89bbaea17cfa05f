"""A cluster at one moment, with what is known to be missing from the picture."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamer.model.checkpoint import Memory
from streamer.model.kinds import Kind
from streamer.model.objects import Deployment, Node, Object, Pod, is_kept
from streamer.model.violations import Violation

Key = tuple[str, str, str]  # kind, namespace, name


# The pod templates of workloads, as JSON. Only `whatif` looks into them, and nothing stores or shows them.
Templates = dict[Key, bytes]


class Origin(NamedTuple):
    """Where an object was written."""

    file: str
    line: int


@dataclass
class Snapshot:
    objects: dict[tuple[Kind, str, str], Object] = field(default_factory=dict)
    kinds: set[Kind] = field(default_factory=set)  # those that were read; any other is unknown, not empty
    incomplete: set[Kind] = field(default_factory=set)  # a damaged file may have held more of these
    namespaces: dict[Kind, set[str]] = field(default_factory=dict)  # for a kind that was read in only these
    unread: list[str] = field(default_factory=list)  # what could not be read, and why
    taken: int | None = None  # by the API server's clock, for a live cluster
    last_heard: int = 0  # the latest time in the status of a node or a pod, in a dump
    context: str | None = None  # of the kubeconfig, for a live cluster
    origins: dict[Key, Origin] = field(default_factory=dict)  # if they were asked for
    whole_templates: Templates = field(default_factory=dict)
    memory: Memory | None = None  # for a moment of a log: what the log had shown by then
    open: list[Violation] = field(default_factory=list)  # and what it had open

    def add(self, obj: Object) -> None:
        if is_kept(obj):
            self.objects[obj.kind, obj.namespace, obj.name] = obj

    def present(self) -> int:
        """What ages are counted to. A dump's is the newest timestamp that it holds."""
        if self.taken is not None:
            return self.taken
        added = (at for obj in self.objects.values() if type(obj) is Node for at in obj.tainted_since.values())
        return max(self.last_heard, 0, *added, max((obj.created for obj in self.objects.values()), default=0))

    @property
    def looks_like_openshift(self) -> bool:
        return any(isinstance(obj, Node) and "node.openshift.io/os_id" in obj.labels for obj in self.objects.values())


class Tried(NamedTuple):
    """What the API server made of a new pod in a dry run. One of the three is set."""

    pod: Pod | None = None
    refusal: str = ""
    inconclusive: str = ""  # a refusal that the change itself may end


@dataclass
class Manifests:
    """What a pull request holds."""

    objects: dict[Key, Object] = field(default_factory=dict)
    # Jobs, and other kinds that make pods and are not watched. Each is held as if it were a Deployment.
    templates: dict[Key, Deployment] = field(default_factory=dict)
    whole_templates: Templates = field(default_factory=dict)
    origins: dict[Key, Origin] = field(default_factory=dict)
    tried: dict[Key, Tried] | None = None  # None if the API server was not asked
    not_judged: dict[str, int] = field(default_factory=dict)  # by kind
    placement_keys: dict[str, set[str]] = field(default_factory=dict)  # such as `tolerations`, that those kinds hold
