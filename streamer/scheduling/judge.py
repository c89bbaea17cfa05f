"""What the filters have in common: the node that they are shown, and the refusal that they give."""

from collections.abc import Callable
from enum import IntEnum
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


class Effort(IntEnum):
    """How much a fix takes. The efforts of a node's refusals are added up, and `advice.py` prefers the least."""

    MEND_THE_NODE = 100
    NEAR_MISS = 200
    WHAT_ITS_POOL_NEEDS = 300
    ADD_ROOM = 400
    STRAY_TAINT = 450  # one that guards no pool
    LOOSEN_THE_POD = 500
    ANOTHER_SORT_OF_NODE = 700
    OTHER_LABELS = 1300
    PASS_A_GUARD = 3000
    AGAINST_THE_POLICY = 10_000


class Refusal(Struct, frozen=True, gc=False):
    """Why one filter keeps a pod off one node. Each filter has a subclass, whose fields are the facts.

    `str` gives a clause about the pod, such as "it does not tolerate gpu:NoSchedule".
    """

    by: ClassVar[str]  # the name of the filter, as `-o jsonl` prints it
    effort: ClassVar[Effort] = Effort.OTHER_LABELS
    by_pods: ClassVar[bool] = False  # other pods are in the way, so preemption can mend it

    def cost(self) -> int:
        return self.effort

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
