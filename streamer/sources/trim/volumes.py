"""PersistentVolumes and their claims, of which only the ties to nodes are kept."""

from functools import lru_cache
from sys import intern

from msgspec import Raw

from streamer.model import objects as model
from streamer.sources.trim.parts import NULL, Identity, Labelled, Part, RawResource, decode, identity_of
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


class RawClaim(RawResource, frozen=True, tag="PersistentVolumeClaim"):
    metadata: Identity = Identity()
    spec: _ClaimSpec | None = None

    def trim(self) -> model.PersistentVolumeClaim:
        spec = self.spec or _ClaimSpec()
        return model.PersistentVolumeClaim(
            **identity_of(self.metadata),
            namespace=intern(self.metadata.namespace or "default"),
            volume=intern(spec.volume_name or ""),
            many_nodes=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.access_modes or ()),
            one_pod="ReadWriteOncePod" in (spec.access_modes or ()),
        )
