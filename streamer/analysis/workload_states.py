"""How many pods each Deployment and StatefulSet has ready."""

from typing import NamedTuple

from streamer.engine.state.cluster import ClusterState
from streamer.model.snapshot import Key
from streamer.model.stages import Stage, stage_of


class WorkloadState(NamedTuple):
    kind: str
    namespace: str
    name: str
    ready: int
    wanted: int


def ready_pods(state: ClusterState, workload: Key) -> int:
    return sum(stage_of(pod).stage is Stage.READY for pod in state.pods.of_workload(workload))


def workload_states(state: ClusterState) -> list[WorkloadState]:
    """Counts the ready and wanted pods of each Deployment and StatefulSet. Those that are short come first."""
    found = []
    for workload in (*state.objects["Deployment"].values(), *state.objects["StatefulSet"].values()):
        key = workload.kind, workload.namespace, workload.name
        found.append(WorkloadState(*key, ready_pods(state, key), 1 if workload.replicas is None else workload.replicas))
    return sorted(found, key=lambda each: (each.ready >= each.wanted, each.namespace, each.name))
