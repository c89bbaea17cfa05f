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
    effort: ClassVar[int] = 3  # how much it takes to mend, from 1 to 5; it decides which node is the nearest miss
    by_pods: ClassVar[bool] = False  # other pods are in the way, so preemption can mend it

    def mend(self, host: Host) -> str:
        """The smallest change that would end this refusal on that node, as a clause that gives an order."""
        return "change its manifest to accept that node"

    def follows_to_new_node(self) -> bool:
        """Whether an empty new node, in all else like the refusing one, would be refused too."""
        return True


# A filter's `prepare` does the work that is the same for every node, and returns a judge. It returns None if the pod
# gives it nothing to judge.
Judge = Callable[[Host], Refusal | None]
# The nodes that a filter refuses, by the reason. Each value is a set of nodes, as in `node_sets.py`.
Refused = dict[Refusal, int]
