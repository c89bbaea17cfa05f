"""From the API's JSON to the trimmed objects, in one pass.

The structs in this package name every field that is read; the decoder skips the rest without building it, so
environment values and arguments are never so much as a string in this process. Parts that pods have in common are kept
as raw bytes and parsed once per distinct value.
"""

from datetime import datetime
from typing import Generic, TypeVar, get_args

import msgspec
from msgspec import Struct

from streamer.model.kinds import Kind
from streamer.sources.trim.admission import RawLimitRange, RawPriorityClass, RawQuota
from streamer.sources.trim.events import RawEvent
from streamer.sources.trim.machines import RawMachine, RawMachineConfigPool, RawMachineSet
from streamer.sources.trim.nodes import RawNamespace, RawNode, RawNodePool, RawRuntimeClass, RawScheduler
from streamer.sources.trim.pods import RawPod
from streamer.sources.trim.volumes import RawClaim, RawStorageClass, RawVolume
from streamer.sources.trim.workloads import RawBudget, RawCronJob, RawDaemonSet, RawDeployment, RawStatefulSet

_T = TypeVar("_T")
RawObject = (
    RawPod | RawNode | RawNamespace | RawDaemonSet | RawDeployment | RawStatefulSet | RawScheduler
    | RawVolume | RawClaim | RawBudget | RawRuntimeClass | RawCronJob | RawNodePool | RawEvent
    | RawQuota | RawLimitRange | RawPriorityClass | RawStorageClass | RawMachineConfigPool | RawMachineSet | RawMachine
)  # fmt: skip
RAW: dict[Kind, type[RawObject]] = {raw.__struct_config__.tag: raw for raw in get_args(RawObject)}
DECODERS: dict[Kind, msgspec.json.Decoder[RawObject]] = {
    kind: msgspec.json.Decoder(raw, strict=False) for kind, raw in RAW.items()
}


class WatchEvent(Struct, Generic[_T], gc=False):
    type: str
    object: _T
    time: datetime | None = None  # in captures only
