"""A template with `nodeName` can run on that node alone."""

from streamer.model.objects import Placement
from streamer.scheduling.judge import Host, Judge, Refusal, Refused
from streamer.scheduling.node_sets import NodeSets


class OtherNode(Refusal, frozen=True):
    by = "node-name"
    wanted: str

    def __str__(self) -> str:
        return f"its template has nodeName {self.wanted}"

    def mend(self, host: Host) -> str:
        return "take nodeName out of its template"


def prepare(placement: Placement) -> Judge | None:
    if not placement.node_name:
        return None
    refusal = OtherNode(placement.node_name)

    def judge(host: Host) -> Refusal | None:
        return None if host.name == refusal.wanted else refusal

    return judge


def refuse(placement: Placement, nodes: NodeSets) -> Refused:
    return nodes.judged(prepare(placement), nodes.alike([nodes.named([placement.node_name])]))
