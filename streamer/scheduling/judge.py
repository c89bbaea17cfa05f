"""What the filters have in common: the node that they are shown, and the refusal that they give."""

from collections.abc import Callable
from typing import ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.objects import Node, Taint


class Host(Struct, frozen=True, gc=False, kw_only=True):
    """A node, as a place where a pod might run."""

    node: Node
    name: str
    lasting: tuple[Taint, ...]  # its hard taints, without those that come and go, so that a reboot changes nothing

    def with_labels(self, labels: dict[str, str]) -> Self:
        """The same node, if it had these labels in place of its own."""
        return replace(self, node=replace(self.node, labels=labels))


class Refusal(Struct, frozen=True, gc=False):
    """Why one filter keeps a pod off one node. Each filter has a subclass, whose fields are the facts.

    `str` gives a clause about the pod, such as "it does not tolerate gpu:NoSchedule".
    """

    by: ClassVar[str]  # the name of the filter, as `-o jsonl` prints it


# A filter's `prepare` does the work that is the same for every node, and returns a judge. It returns None if the pod
# gives it nothing to judge.
Judge = Callable[[Host], Refusal | None]
