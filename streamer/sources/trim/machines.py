"""OpenShift's machines, and the pools in which it updates them."""

from typing import Any

from streamer.model import objects as model
from streamer.sources.trim.parts import (
    Labelled,
    Metadata,
    Part,
    RawResource,
    RawSelector,
    RawTaint,
    identity_of,
    owner_of,
    selector_of,
    share_text,
)


class _PoolSpec(Part, frozen=True):
    node_selector: RawSelector | None = None
    paused: bool | None = None
    max_unavailable: str | int | None = None


class RawMachineConfigPool(RawResource, frozen=True, tag="MachineConfigPool"):
    metadata: Metadata = Metadata()
    spec: _PoolSpec | None = None

    def trim(self) -> model.MachineConfigPool:
        spec = self.spec or _PoolSpec()
        return model.MachineConfigPool(
            **identity_of(self.metadata),
            selector=selector_of(spec.node_selector),
            paused=spec.paused or False,
            max_unavailable=share_text(spec.max_unavailable, "maxUnavailable"),
        )


class _MachineSpec(Part, frozen=True):
    metadata: Labelled | None = None  # of the node
    taints: list[RawTaint] | None = None


def _fields(metadata: Metadata, spec: _MachineSpec | None) -> dict[str, Any]:
    spec = spec or _MachineSpec()
    return identity_of(metadata) | {
        "namespace": metadata.namespace or "default",
        "labels": spec.metadata.shared_labels() if spec.metadata else {},
        "taints": tuple(taint.trim() for taint in spec.taints or ()),
        "gitops": metadata.gitops(),
    }


class RawMachine(RawResource, frozen=True, tag="Machine"):
    metadata: Metadata = Metadata()
    spec: _MachineSpec | None = None

    def trim(self) -> model.Machine:
        owner = owner_of(bytes(self.metadata.owner_references))
        made_by = owner.name if owner and owner.kind == "MachineSet" else ""
        return model.Machine(**_fields(self.metadata, self.spec), machine_set=made_by)


class _MachineTemplate(Part, frozen=True):
    spec: _MachineSpec | None = None


class _MachineSetSpec(Part, frozen=True):
    template: _MachineTemplate | None = None


class RawMachineSet(RawResource, frozen=True, tag="MachineSet"):
    metadata: Metadata = Metadata()
    spec: _MachineSetSpec | None = None

    def trim(self) -> model.MachineSet:
        template = self.spec.template if self.spec else None
        return model.MachineSet(**_fields(self.metadata, template.spec if template else None))
