"""What a change depends on that was not read or is not modelled. Any of it keeps the change from being called safe."""

from collections import Counter

from streamer.analysis.whatif.control_plane import control_plane_loss
from streamer.analysis.whatif.play import Disruption, Outcome
from streamer.engine.state.cluster import ClusterState
from streamer.model.snapshot import Manifests, Snapshot
from streamer.model.text import count, some


def _about_the_control_plane(state: ClusterState, disruption: Disruption) -> list[str]:
    loss = control_plane_loss(state, disruption)
    if loss is None or loss.certain:
        return []
    if len(loss.members) == 1:
        return [f"the return of {loss.members[0]}, which runs the only {loss.part}, since no pod is made until then"]
    return [f"etcd keeping a majority with {len(loss.left)} of the {len(loss.members)} masters"]


def doubts_of(
    outcome: Outcome, disruption: Disruption, state: ClusterState, snapshot: Snapshot, manifests: Manifests
) -> list[str]:
    """Each finishes the sentence "It depends on …"."""
    conditions = Counter(doubt for move in outcome.moves for doubt in move.place.doubts)
    found = _about_the_control_plane(state, disruption)
    found += [f"{count(pods, 'pod')} that would fit only {doubt}" for doubt, pods in sorted(conditions.items())]
    found += sorted(outcome.doubts | {edit.doubt for edit in disruption.edits if edit.doubt})
    evicted_from = {move.workload[1] for move in outcome.moves if move.reason == "drained"}
    if unread := {name for name in evicted_from if not state.knows("PodDisruptionBudget", name)}:
        found.append(f"the disruption budgets of {some(unread, 3)}, which were not read")
    if (outcome.moves or disruption.nodes) and not state.knows("Pod", ""):
        found.append("the pods of the namespaces that were not read")
    if disruption.upgrade and state.scheduler and not state.knows("MachineConfigPool", ""):
        found.append("the MachineConfigPools, which were not read")
    if snapshot.incomplete:
        found.append("a part of the dump that could not be read")
    found += [f"the pods that the operator of {kind} would make" for kind in sorted(manifests.placement_keys)]
    return found
