"""The scheduler does not look at a pod until its scheduling gates are gone."""

from streamer.scheduling.judge import Effort, Host, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.pod_request import PodRequest


class Gated(Refusal, frozen=True):
    by = "gate"
    effort = Effort.MEND_THE_NODE
    gates: tuple[str, ...]

    def __str__(self) -> str:
        return f"it waits behind the scheduling gate {', '.join(self.gates)}"

    def mend(self, host: Host) -> str:
        return "wait for whatever set the gate to lift it"


def refuse(request: PodRequest, layout: Layout) -> Refused:
    return {Gated(request.demands.gates): layout.nodes.all} if request.demands.gates else {}
