"""A node must be able to reach each of the pod's bound volumes, and each claim must exist."""

from streamer.model.objects import Node, Requirement, Term
from streamer.scheduling.filters.node_affinity import distinctions, unmet_in
from streamer.scheduling.judge import Effort, Host, Judge, Refusal, Refused
from streamer.scheduling.layout import Layout
from streamer.scheduling.node_sets import NodeSets
from streamer.scheduling.pod_request import Mount, PodRequest

_STABLE = {
    f"failure-domain.beta.kubernetes.io/{place}": f"topology.kubernetes.io/{place}" for place in ("region", "zone")
}
_PLACES = (*_STABLE, *_STABLE.values())


class VolumeElsewhere(Refusal, frozen=True):
    by = "volume"
    effort = Effort.ANOTHER_SORT_OF_NODE
    claim: str
    unmet: tuple[Requirement | Term, ...]  # what the node fails, in each term of the volume

    @property
    def place(self) -> str:
        places = [
            f"{each.key}={' or '.join(each.values)}"
            if isinstance(each, Requirement) and each.operator == "In"
            else f"a node with {each}"
            for each in self.unmet
        ]
        return " or ".join(dict.fromkeys(places)) or "a place that no node reaches"

    def __str__(self) -> str:
        return f"its volume {self.claim} is in {self.place}"

    def mend(self, host: Host) -> str:
        return f"add a node in {self.place} instead, since the volume cannot move"


class NoSuchClaim(Refusal, frozen=True):
    by = "claim"
    effort = Effort.MEND_THE_NODE
    claim: str

    def __str__(self) -> str:
        return f"its PersistentVolumeClaim {self.claim} does not exist, or is being deleted"

    def mend(self, host: Host) -> str:
        return f"create the claim {self.claim}, once any old one has gone"


class ClaimInUse(Refusal, frozen=True):
    by = "claim-in-use"
    by_pods = True
    effort = Effort.MEND_THE_NODE
    claim: str

    def __str__(self) -> str:
        return f"its claim {self.claim} is ReadWriteOncePod, and another pod uses it"

    def mend(self, host: Host) -> str:
        return f"let the pod that uses {self.claim} go first, as the strategy Recreate does"


def _unmet(mount: Mount, node: Node) -> tuple[Requirement | Term, ...] | None:
    if mount.affinity is not None:
        misses = [unmet_in(term, node) for term in mount.affinity]
        if all(miss is not None for miss in misses):
            return tuple(miss for miss in misses if miss is not None)
    if any(key in node.labels for key in _PLACES):  # a node with no such label is taken to be anywhere
        for zone in mount.zones:
            if node.labels.get(zone.key, node.labels.get(_STABLE.get(zone.key, ""))) not in zone.values:
                return (zone,)
    return None


def prepare(mounts: tuple[Mount, ...]) -> Judge | None:
    if not mounts:
        return None

    def judge(host: Host) -> Refusal | None:
        for mount in mounts:
            if (unmet := _unmet(mount, host.node)) is not None:
                return VolumeElsewhere(mount.claim, unmet)
        return None

    return judge


def _places(host: Host) -> tuple[str | None, ...]:
    return tuple(map(host.node.labels.get, _PLACES))


def refuse(mounts: tuple[Mount, ...], nodes: NodeSets) -> Refused:
    apart = [each for mount in mounts for each in distinctions(mount.affinity, nodes)]
    if any(mount.zones for mount in mounts):
        apart += nodes.grouped(_places).values()
    return nodes.judged(prepare(mounts), nodes.alike(apart))


def refuse_missing(request: PodRequest, layout: Layout) -> Refused:
    return {NoSuchClaim(claim): layout.nodes.all for claim in request.missing_claims}


def refuse_in_use(request: PodRequest, layout: Layout) -> Refused:
    if not request.sole_claims:
        return {}
    used = {claim for pod in layout.labelled.matching(request.namespace, ()) if pod.node for claim in pod.claims}
    return {ClaimInUse(claim): layout.nodes.all for claim in request.sole_claims if claim in used}
