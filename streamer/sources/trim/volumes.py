"""PersistentVolumes and their claims, of which only the ties to nodes are kept."""

from functools import lru_cache
from sys import intern

from msgspec import Raw

from streamer.model import objects as model
from streamer.sources.trim.parts import (
    NULL,
    Labelled,
    Metadata,
    Part,
    RawRequirement,
    RawResource,
    decode,
    identity_of,
    requirements_of,
)
from streamer.sources.trim.placement import NodeSelector, terms_of

_PLACES = tuple(
    f"{prefix}/{place}"
    for prefix in ("failure-domain.beta.kubernetes.io", "topology.kubernetes.io")
    for place in ("region", "zone")
)


class _VolumeAffinity(Part, frozen=True):
    required: NodeSelector | None = None


@lru_cache(maxsize=1024)
def _affinity(raw: bytes) -> tuple[model.Term, ...] | None:
    affinity = decode(raw, _VolumeAffinity | None, "nodeAffinity")
    return terms_of(affinity.required) if affinity else None


class _VolumeSpec(Part, frozen=True):
    node_affinity: Raw = NULL


class RawVolume(RawResource, frozen=True, tag="PersistentVolume"):
    metadata: Labelled = Labelled()
    spec: _VolumeSpec | None = None

    def trim(self) -> model.PersistentVolume:
        labels = self.metadata.shared_labels()
        # A regional disk has several zones in one label.
        zones = (model.Requirement(key, "In", tuple(labels[key].split("__"))) for key in _PLACES if labels.get(key))
        affinity = _affinity(bytes(self.spec.node_affinity)) if self.spec else None
        return model.PersistentVolume(**identity_of(self.metadata), affinity=affinity, zones=tuple(zones))


class _ClaimSpec(Part, frozen=True):
    volume_name: str | None = None
    access_modes: tuple[str, ...] | None = None
    storage_class_name: str | None = None


class RawClaim(RawResource, frozen=True, tag="PersistentVolumeClaim"):
    metadata: Metadata = Metadata()
    spec: _ClaimSpec | None = None

    def trim(self) -> model.PersistentVolumeClaim:
        spec = self.spec or _ClaimSpec()
        return model.PersistentVolumeClaim(
            **identity_of(self.metadata),
            namespace=intern(self.metadata.namespace or "default"),
            volume=intern(spec.volume_name or ""),
            many_nodes=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.access_modes or ()),
            storage_class=spec.storage_class_name and intern(spec.storage_class_name),
            terminating=self.metadata.deletion_timestamp is not None,
            one_pod="ReadWriteOncePod" in (spec.access_modes or ()),
        )


class _Topology(Part, frozen=True):
    match_label_expressions: list[RawRequirement] | None = None

    def trim(self) -> model.Term:
        wishes = requirements_of(self.match_label_expressions)
        return model.Term(tuple(model.Requirement(wish.key, "In", wish.values) for wish in wishes))


class RawStorageClass(RawResource, frozen=True, tag="StorageClass"):
    metadata: Metadata = Metadata()
    provisioner: str = ""
    volume_binding_mode: str | None = None
    allowed_topologies: list[_Topology] | None = None

    def trim(self) -> model.StorageClass:
        annotations = self.metadata.annotations
        makes_volumes = self.provisioner != "kubernetes.io/no-provisioner"
        return model.StorageClass(
            **identity_of(self.metadata),
            affinity=tuple(each.trim() for each in self.allowed_topologies or ()) or None,
            follows_the_pod=makes_volumes and self.volume_binding_mode == "WaitForFirstConsumer",
            default=annotations is not None and annotations.default_class == "true",
        )
