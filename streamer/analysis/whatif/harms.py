"""From what a play found to the facts that the rules' forecasts take, and from their findings to violations."""

from msgspec.structs import replace

from streamer.analysis.whatif.control_plane import control_plane_loss
from streamer.analysis.whatif.disruption import Disruption, Move, Outcome
from streamer.analysis.whatif.edits import Edit
from streamer.engine.history.causes import History
from streamer.engine.judging.view import View
from streamer.engine.lifecycle.records import make_violation
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import DaemonSet
from streamer.model.snapshot import Key
from streamer.model.steps import script
from streamer.model.violations import Subject, Violation, stable_id
from streamer.rules.prospects import TIGHT, Prospect, StuckPods
from streamer.rules.registry import registry
from streamer.rules.remedies import note
from streamer.scheduling.fit import accepts
from streamer.scheduling.pod_request import needs_of


def _was_stuck_already(edit: Edit, state: ClusterState) -> bool:
    if edit.old is None or isinstance(edit.workload, DaemonSet):
        return False
    return not any(pod.node for pod in edit.pods) and not state.search.ask((accepts, needs_of(edit.old, state)))


def prospect_of(outcome: Outcome, state: ClusterState, disruption: Disruption) -> Prospect:
    """Sorts what a play found into the facts that the rules' forecasts ask for."""
    prospect = Prospect(
        held=outcome.held, never_evicted=outcome.never_evicted, refused_meanwhile=outcome.refused_meanwhile
    )
    prospect.control_plane = control_plane_loss(state, disruption)
    if disruption.upgrade:
        prospect.pools_without_allowance = disruption.upgrade.without_allowance
    stuck: dict[Key, list[Move]] = {}
    for move in outcome.moves:
        of_the_platform = disruption.upgrade and state.scheduler and move.workload[1].startswith("openshift-")
        if move.left and move.left.owner and move.left.owner.loose and move.left.live and not of_the_platform:
            prospect.lost.append(move.left)
        if move.refusal:
            prospect.not_admitted.setdefault(move.workload, move.refusal)
        elif move.stuck and move.made and move.made.priority >= 0:  # a placeholder is meant to wait
            stuck.setdefault(move.workload, []).append(move)
        elif move.left and move.left.owner is None and not move.made and move.left.live and move.left.priority >= 0:
            prospect.lost.append(move.left)
    edited = {edit.key: edit for edit in disruption.edits}
    for key, moves in sorted(stuck.items()):
        first = moves[0]
        assert first.place.why
        if key not in edited or not _was_stuck_already(edited[key], state):
            pods = StuckPods(
                workload=key,
                pods=[move.made for move in moves if move.made],
                why=first.place.why,
                preempted=first.reason == "preempted",
                like=state.nodes.get(first.node_to_copy),
                deadlocked=edited[key].workload if key in outcome.deadlocked else None,
            )
            prospect.stuck.append(pods)
    return prospect


def foresee(cluster: str, state: ClusterState, prospect: Prospect, time: int) -> list[Violation]:
    """Asks each rule's forecast. That takes the whole registry, since some rules have a forecast and no check."""
    view = View(state, History())
    return [
        make_violation(cluster, state, rule.name, *harm, since=time, time=time)
        for rule in registry().values()
        if rule.forecast
        for harm in rule.forecast(view, prospect)
    ]


def about_workload(violation: Violation, workload: Key) -> Violation:
    """Retells a trial pod's violation of the workload that would make such a pod."""
    kind, namespace, name = workload
    title = f"{kind} {namespace}/{name}"
    return replace(
        violation,
        id=stable_id(violation.cluster, violation.rule, title, violation.node),
        subject=Subject(kind, namespace, name),
        workload="",
        remedy=script(note(f"Change the placement of {title}, or the nodes, before this is applied.")),
    )


def as_risk(violation: Violation) -> Violation:
    """Retells a violation as one that only some orders of events lead to."""
    message = f"This depends on the order in which pods move. In a bad one: {violation.message}"
    return replace(violation, problem=f"Tight: {violation.problem}", message=message, case=TIGHT)


def without_repeats(violations: list[Violation]) -> list[Violation]:
    """Tells each fault once, by the rule that explains it best. Of two with one rule and victim, the later stays."""
    explained = {
        (other, str(each.subject))
        for each in violations
        if each.severity != "info" and each.rule in registry()
        for other in registry()[each.rule].explains
    }
    kept = (each for each in violations if (each.rule, str(each.subject)) not in explained)
    return list({(each.rule, each.victim): each for each in kept}.values())
