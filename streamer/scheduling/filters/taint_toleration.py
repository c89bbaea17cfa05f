"""A pod must tolerate each hard taint of its node."""

from streamer.model.objects import Placement, Taint
from streamer.scheduling.judge import Effort, Host, Judge, Refusal, Refused
from streamer.scheduling.node_sets import NodeSets
from streamer.scheduling.taints import CORDON, DEAD, untolerated


class Untolerated(Refusal, frozen=True):
    by = "taint"
    effort = Effort.PASS_A_GUARD
    taints: tuple[Taint, ...]

    def __str__(self) -> str:
        return f"it does not tolerate {', '.join(map(str, self.taints))}"

    def mend(self, host: Host) -> str:
        return f"if the pod belongs there, make it tolerate {', '.join(map(str, self.taints))}"


class OutOfService(Refusal, frozen=True):
    """The node has a cordon, or a taint that the system sets and clears by itself."""

    by = "node-state"
    effort = Effort.MEND_THE_NODE
    taints: tuple[Taint, ...]

    def __str__(self) -> str:
        if any(taint.key in DEAD for taint in self.taints):
            return "the node is not Ready"
        if self.taints == (CORDON,):
            return "the node is cordoned"
        return f"the node has the taint {', '.join(map(str, self.taints))} just now"

    def mend(self, host: Host) -> str:
        if self.taints == (CORDON,):
            return "uncordon it"
        return f"bring it back into service, so that it loses {', '.join(map(str, self.taints))}"

    def follows_to_new_node(self) -> bool:
        return False


def prepare_lasting(placement: Placement) -> Judge:
    """Judges by the taints that will still be there after a reboot or a drain."""

    def judge(host: Host) -> Refusal | None:
        if host.lasting and (blocking := untolerated(placement, host.lasting)):
            return Untolerated(blocking)
        return None

    return judge


def prepare_current(placement: Placement) -> Judge:
    """Judges by every taint that the node has now. A cordon counts even before its taint has been added."""

    def judge(host: Host) -> Refusal | None:
        if blocking := untolerated(placement, host.lasting + _passing(host)):
            return Untolerated(blocking)
        return None

    return judge


def _lasting(host: Host) -> tuple[Taint, ...]:
    return host.lasting


def _passing(host: Host) -> tuple[Taint, ...]:
    taints = tuple(taint for taint in host.node.taints if taint not in host.lasting)
    return (*taints, CORDON) if host.node.cordoned and CORDON not in taints else taints


def refuse_lasting(placement: Placement, nodes: NodeSets) -> Refused:
    return nodes.judged(prepare_lasting(placement), nodes.grouped(_lasting).values())


def refuse_passing(placement: Placement, nodes: NodeSets) -> Refused:
    def judge(host: Host) -> Refusal | None:
        blocking = untolerated(placement, _passing(host))
        return OutOfService(blocking) if blocking else None

    return nodes.judged(judge, nodes.grouped(_passing).values())
