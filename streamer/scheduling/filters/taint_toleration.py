"""A pod must tolerate each hard taint of its node."""

from streamer.model.objects import Placement, Taint
from streamer.scheduling.judge import Host, Judge, Refusal
from streamer.scheduling.taints import CORDON, untolerated


class Untolerated(Refusal, frozen=True):
    by = "taint"
    taints: tuple[Taint, ...]

    def __str__(self) -> str:
        return f"it does not tolerate {', '.join(map(str, self.taints))}"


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
        taints = host.node.taints
        if host.node.cordoned and CORDON not in taints:
            taints = (*taints, CORDON)
        if taints and (blocking := untolerated(placement, taints)):
            return Untolerated(blocking)
        return None

    return judge
