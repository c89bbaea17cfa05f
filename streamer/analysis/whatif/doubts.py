"""What a change depends on that was not read or is not modelled. Any of it keeps the change from being called safe."""

from collections import Counter
from collections.abc import Iterator

from streamer.analysis.whatif.control_plane import control_plane_loss
from streamer.analysis.whatif.disruption import Disruption, Move, Outcome
from streamer.analysis.whatif.edits import Edit
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Pod, StatefulSet, path
from streamer.model.owners import ordinal_of
from streamer.model.snapshot import Key, Manifests, Snapshot
from streamer.model.text import count, some


def _about_the_control_plane(state: ClusterState, disruption: Disruption) -> list[str]:
    loss = control_plane_loss(state, disruption)
    if loss is None or loss.certain:
        return []
    if len(loss.members) == 1:
        return [f"the return of {loss.members[0]}, which runs the only {loss.part}, since no pod is made until then"]
    return [f"etcd keeping a majority with {len(loss.left)} of the {len(loss.members)} masters"]


def _about_the_edit(edit: Edit) -> Iterator[str]:
    workload = edit.workload
    if edit.doubt:
        yield edit.doubt
    if workload.demands and workload.demands.gates:
        yield f"the lifting of the scheduling gate {workload.demands.gates[0]} of {path(*edit.key)}"
    if workload.paused and edit.replaces and edit.pods and not edit.runs_to_its_end:
        yield f"{path(*edit.key)} being resumed, since it makes pods of its old template while it is paused"


def _about_the_order_of_pods(moves: list[Move], state: ClusterState) -> Iterator[str]:
    """Names the unready pods that a StatefulSet waits for: an earlier one, or any one during a rollout."""
    first_unready: dict[Key, Pod | None] = {}
    for move in moves:
        workload = state.workload(move.workload)
        if not (move.made and isinstance(workload, StatefulSet) and workload.in_order):
            continue
        if move.workload not in first_unready:
            wanted = set(workload.pod_names())
            unready = (pod for pod in state.pods.of_workload(move.workload) if pod.unready and pod.name in wanted)
            first_unready[move.workload] = min(unready, key=lambda pod: ordinal_of(pod.name), default=None)
        pod = first_unready[move.workload]
        if pod and (move.reason == "rolled out" or ordinal_of(pod.name) < ordinal_of(move.made.name)):
            yield f"{pod.namespace}/{pod.name} becoming Ready, which its StatefulSet waits for"


def _about_new_claims(moves: list[Move], state: ClusterState, snapshot: Snapshot) -> Iterator[str]:
    """Names the quotas and LimitRanges that may refuse a claim that is yet to be made, since its size is not read."""
    claims = {(move.made.namespace, claim) for move in moves if move.made for claim in move.made.claims}
    namespaces = {claim[0] for claim in claims if ("PersistentVolumeClaim", *claim) not in snapshot.objects}
    for namespace in namespaces:
        for limit in [*state.every("ResourceQuota", namespace), *state.every("LimitRange", namespace)]:
            if limit.limits_claims:
                yield f"what {limit.kind} {namespace}/{limit.name} allows of new claims"


def _alters_a_node(state: ClusterState, snapshot: Snapshot) -> bool:
    return any(snapshot.objects.get(("Node", "", name), each.node) != each.node for name, each in state.nodes.items())


def doubts_of(
    outcome: Outcome, disruption: Disruption, state: ClusterState, snapshot: Snapshot, manifests: Manifests
) -> list[str]:
    """Lists what the outcome rests on that is not known. Each entry finishes the sentence "It depends on …"."""
    conditions = Counter(doubt for move in outcome.moves for doubt in move.place.doubts)
    found = _about_the_control_plane(state, disruption)
    found += [f"{count(pods, 'pod')} that would fit only {doubt}" for doubt, pods in sorted(conditions.items())]
    found += sorted(
        {
            *outcome.doubts,
            *(doubt for edit in disruption.edits for doubt in _about_the_edit(edit)),
            *_about_the_order_of_pods(outcome.moves, state),
            *_about_new_claims(outcome.moves, state, snapshot),
        }
    )
    evicted_from = {move.workload[1] for move in outcome.moves if move.reason == "drained"}
    if unread := {name for name in evicted_from if not state.knows("PodDisruptionBudget", name)}:
        found.append(f"the disruption budgets of {some(unread, 3)}, which were not read")
    bears_on_pods = outcome.moves or disruption.nodes or disruption.upgrade or _alters_a_node(state, snapshot)
    if bears_on_pods and not state.knows("Pod", ""):
        found.append("the pods of the namespaces that were not read")
    if disruption.upgrade and state.scheduler and not state.knows("MachineConfigPool", ""):
        found.append("the MachineConfigPools, which were not read")
    if snapshot.incomplete:
        found.append("a part of the dump that could not be read")
    found += [f"the pods that the operator of {kind} would make" for kind in sorted(manifests.placement_keys)]
    return found
