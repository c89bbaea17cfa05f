"""No other pod on the node may hold a host port that the pod wants."""

from streamer.model.objects import Port, path
from streamer.model.snapshot import Key
from streamer.scheduling.judge import Effort, Host, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.pod_request import PodRequest


class PortTaken(Refusal, frozen=True):
    by = "port"
    effort = Effort.LOOSEN_THE_POD
    by_pods = True
    port: Port
    holder: Key  # the workload whose pods have it

    def __str__(self) -> str:
        return f"{path(*self.holder)} holds its host port {self.port}"

    def mend(self, host: Host) -> str:
        return f"use another port than {self.port}, or move the pod of {path(*self.holder)}"

    def follows_to_new_node(self) -> bool:
        return self.holder[0] == "DaemonSet"


def _clash(one: Port, other: Port) -> bool:
    same_address = one.address == other.address or not one.address or not other.address
    return same_address and one.number_and_protocol == other.number_and_protocol


def refuse(request: PodRequest, layout: Layout) -> Refused:
    refused: Refused = {}
    for port in request.demands.ports:
        holders: dict[Key, list[str]] = {}
        for pod in layout.usage.ports.get(port.number_and_protocol, {}).values():
            if pod.demands and any(_clash(port, theirs) for theirs in pod.demands.ports):
                holders.setdefault(pod.workload_key, []).append(pod.node)
        for holder, names in sorted(holders.items()):
            refused[PortTaken(port, holder)] = layout.nodes.named(names)
    return refused
