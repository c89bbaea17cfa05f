"""What a change would break or mend, once the controllers have answered it.

`WhatIf.forecast` makes the change on a copy of the cluster, and then asks two different questions.

1. Would each pod that has to move, or that a manifest makes, find a place? `plan` plays that out pod by pod, with room
   and budgets, and the rules' forecasts put what got stuck into words.
2. Would any rule open once things have settled? The scheduler may choose any node that fits, so each new pod stands as
   a trial pod on every sort of node that it could land on. The rules then judge the cluster before and after.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace as copy_with

from msgspec.structs import replace

from streamer.analysis.whatif import harms, proposals
from streamer.analysis.whatif.budgets import shut_budgets
from streamer.analysis.whatif.controllers import daemonset_controllers, evicted_by_taints
from streamer.analysis.whatif.doubts import doubts_of
from streamer.analysis.whatif.edits import Edit, edits
from streamer.analysis.whatif.findings import Findings
from streamer.analysis.whatif.forecasts import Forecast, OneOfEach, forecast_of
from streamer.analysis.whatif.plan import Plan, plan
from streamer.analysis.whatif.play import Disruption, Move
from streamer.analysis.whatif.restarts import bystanders
from streamer.analysis.whatif.trials import Landings, Trial
from streamer.analysis.whatif.upgrades import Upgrade, upgrade_of
from streamer.engine.scan import scan, state_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.errors import StreamerError
from streamer.model.labels import parse_pairs, parse_selector
from streamer.model.objects import ZONE
from streamer.model.settings import Settings
from streamer.model.snapshot import Key, Snapshot
from streamer.model.times import HOUR
from streamer.model.violations import SET_ASIDE, Violation
from streamer.rules.api import Rules
from streamer.rules.prospects import Prospect
from streamer.scheduling.next_pod import successor
from streamer.scheduling.node_sets import each_position

# The first depends on the scheduler's scores, and the others on what has happened rather than on how things are.
_NOT_PREDICTED = (
    "replicas-not-spread",
    "workload-disrupted",
    "pods-not-created",
    "pod-not-scheduled",
    "pod-cannot-start",
)


def _state_after(snapshot: Snapshot, changed: Snapshot, settings: Settings) -> ClusterState:
    """Makes the change on a copy of the cluster, which so remembers which guards and pools its nodes had."""
    after = state_of(snapshot, settings)
    after.listed = changed.kinds
    for (kind, namespace, name), obj in changed.objects.items():
        if obj is not snapshot.objects.get((kind, namespace, name)):
            after.put(kind, (namespace, name), obj)
    after.infer_guards(after.all_nodes_known)
    return after


class _Settling:
    """The changed cluster, as each controller answers the change in turn."""

    def __init__(self, before: ClusterState, after: ClusterState, drained: Collection[str]) -> None:
        self.before, self.after = before, after
        self.was, self.now = Landings(before), Landings(after, drained)
        self._trials: dict[Trial, Trial | None] = {}  # each with its like before the change

    def _is_judged_alike(self, edit: Edit) -> bool:
        if edit.old is None or edit.old.placement != edit.new.placement:
            return False
        return edit.old.traits == edit.new.traits or not self.after.policy.reads_traits

    def roll_out(self, edited: Iterable[Edit], stuck: Collection[Key]) -> None:
        for edit in edited:
            if edit.workload.replicas == 0:  # of a smaller scale-down, it is not known which pods would go
                for pod in edit.pods:
                    self.after.put("Pod", (pod.namespace, pod.name), None)
                continue
            if edit.key[0] == "DaemonSet" or self._is_judged_alike(edit):
                continue
            self._trials[Trial.of(edit.key, edit.new)] = Trial.of(edit.key, edit.old) if edit.old else None
            if edit.key not in stuck or edit.key[0] == "Pod":  # a rollout that stalls leaves the old pods
                for pod in edit.pods:
                    self.after.put("Pod", (pod.namespace, pod.name), None)

    def evict(self, moves: Iterable[Move]) -> None:
        rolled = {trial.workload for trial in self._trials}
        for move in moves:
            if move.left:
                self.after.put("Pod", (move.left.namespace, move.left.name), None)
            if move.left and move.made and not move.made.of_daemonset and move.workload not in rolled:
                old = successor(move.left, self.before.workload_of(move.left), self.before)
                self._trials[Trial.of(move.workload, move.made)] = Trial.of(move.workload, old)

    def schedule(self) -> list[Key]:
        """Puts the trial pods on their nodes. Returns the workloads whose pods admission would newly refuse."""
        refused = []
        for new, old in self._trials.items():
            self.now.put(new)
            if old:
                self.was.put(old)
            if self.now.nodes_for(new) is None and (old is None or self.was.nodes_for(old) is not None):
                refused.append(new.workload)
        return refused


def _counts(violation: Violation, state: ClusterState, time: int) -> bool:
    """Exceptions apply to the workload as a subject too, and to the findings that no rule makes."""
    subject = violation.subject
    workload = state.workload_key(subject.kind, subject.namespace or "", subject.name)
    traits = state.traits(subject.kind, subject.namespace or "", subject.name)
    exception = state.policy.exception_at(time, violation.rule, workload, subject.name, violation.node or "", traits)
    return state.settings.enabled(violation.rule) and exception is None


def _upgrade(snapshot: Snapshot, state: ClusterState, proposal: proposals.Proposal) -> Upgrade | None:
    if not proposal.upgrade:
        return None
    everywhere = not proposal.nodes and proposal.selector is None
    chosen = set(state.nodes) if everywhere else {node.name for node in proposals.chosen_nodes(snapshot, proposal)}
    return upgrade_of(state, chosen, proposal.max_unavailable)


def _out_of_service(nodes: Iterable[str], proposal: proposals.Proposal) -> Disruption:
    lost = (parse_selector(proposal.selector or "") or ()) if proposal.lose else None
    return Disruption(frozenset(nodes), lost)


class WhatIf:
    """Tries changes on one snapshot, each from the same start."""

    def __init__(
        self,
        cluster: str,
        rules: Rules,
        snapshot: Snapshot,
        settings: Settings,
        time: int,
        progress: Callable[[str], None] = lambda step: None,
    ) -> None:
        self._cluster, self._time, self._progress = cluster, time, progress
        self._rules = {name: rule for name, rule in rules.items() if name not in _NOT_PREDICTED}
        # The question is about the settled cluster, so no grace applies, and a trial pod has waited long enough.
        self._snapshot = copy_with(snapshot, taken=None, open=[], last_heard=max(snapshot.present(), HOUR))
        self.before = state_of(self._snapshot, settings)

    def _that_count(self, violations: Iterable[Violation], state: ClusterState) -> list[Violation]:
        counted = (each for each in violations if _counts(each, state, self._time))
        return sorted(counted, key=lambda violation: (violation.rule, violation.victim))

    def _judge(self, state: ClusterState, source: Snapshot, landings: Landings) -> Findings:
        state.infer_guards(state.all_nodes_known)
        known = copy_with(source, kinds=source.kinds | {"Pod"})  # the trial pods are, even if no other is
        return Findings(scan(self._cluster, self._rules, state, known, self._time).violations, state, landings.pods)

    def _plan(self, state: ClusterState, disruption: Disruption) -> Plan:
        return plan(state, disruption, lambda prospect: harms.foresee(self._cluster, state, prospect, self._time))

    def forecast(self, proposal: proposals.Proposal) -> Forecast:
        snapshot, before = self._snapshot, self.before
        changed = copy_with(snapshot, objects=dict(snapshot.objects), kinds=set(snapshot.kinds))
        proposals.apply(changed, proposal)
        after = _state_after(snapshot, changed, before.settings)
        leaving = proposals.chosen_nodes(snapshot, proposal) if proposal.drain or proposal.lose else []
        controllers = daemonset_controllers(before, after)
        edited = edits(before, after, proposal.manifests, snapshot.whole_templates)
        rolled_out = {edit.key for edit in edited if edit.moves_pods}
        arrivals = (each.arrivals() for each in controllers if each.coverage.gained)
        disruption = _out_of_service((node.name for node in leaving), proposal)._replace(
            tainted=tuple(evicted_by_taints(before, after)),
            edits=tuple(edited),
            agents=tuple((pod, nodes) for pod, nodes in arrivals if pod.workload_key not in rolled_out),
            bystanders=tuple(bystanders(before, after, proposal.manifests, edited)),
            earlier=before,
            upgrade=_upgrade(changed, after, proposal),
        )
        self._progress("playing the change out")
        found = self._plan(after, disruption)

        self._progress("asking the rules")
        prospect = Prospect(daemons=[change for each in controllers if (change := each.change())])
        prospect.doubts = doubts_of(found.outcome, disruption, after, snapshot, proposal.manifests)
        prospect.budgets = shut_budgets(before, after, proposal.manifests, edited)
        if after.scheduler and (
            not before.scheduler or before.scheduler.default_selector != after.scheduler.default_selector
        ):
            prospect.new_default_selector = parse_pairs(after.scheduler.default_selector) or ()
        settling = _Settling(before, after, disruption.nodes)
        settling.roll_out(disruption.edits, {move.workload for move in found.outcome.moves if move.stuck})
        # An upgrade moves every pod, and leaves each where the rules allowed it to be before.
        settling.evict(move for move in found.outcome.moves if not (proposal.upgrade and move.reason == "drained"))
        for controller in controllers:
            settling.now.pods |= {(pod.namespace, pod.name): pod.workload_key for pod in controller.run()}
        prospect.refused = settling.schedule()
        earlier = self._judge(before, snapshot, settling.was)
        later = self._judge(after, changed, settling.now)
        for name in settling.was.pods:
            before.put("Pod", name, None)
        by_rules = [*harms.foresee(self._cluster, after, prospect, self._time), *later.opened_since(earlier)]
        by_rules += [each for each in later.violations if each.rule == SET_ASIDE]  # a gate must not pass on that

        opened = harms.without_repeats(self._that_count([*by_rules, *found.harms, *found.risks], after))
        coverage = [each.coverage for each in controllers if each.coverage.gained or each.coverage.lost]
        result = forecast_of(found, after, disruption, opened, before)
        unasked = proposal.manifests.tried is None and any(edit.replaces for edit in edited)
        return replace(
            result,
            resolved=later.resolved_since(earlier),
            coverage=coverage,
            doubts=prospect.doubts,
            placement_only=unasked,
        )

    def each(self, label: str, proposal: proposals.Proposal) -> Iterator[OneOfEach]:
        """Tries the change once for each value of a label, among the chosen nodes or all."""
        everywhere = not proposal.nodes and proposal.selector is None
        nodes = self.before.layout.nodes
        chosen = (
            nodes.all
            if everywhere
            else nodes.named(each.name for each in proposals.chosen_nodes(self._snapshot, proposal))
        )
        if not chosen & nodes.with_label(label):
            raise StreamerError(
                f"None of the chosen nodes has the label {label}. Give --each the key of a label, such as {ZONE}."
            )
        domains = list(nodes.domains(label).items())
        for number, (value, members) in enumerate(domains, 1):
            self._progress(f"trying {label}={value} ({number:,} of {len(domains):,})")
            names = [nodes.hosts[position].name for position in each_position(members & chosen)]
            if names:
                selector = ",".join(filter(None, [proposal.selector, f"{label}={value}"]))
                one = copy_with(proposal, nodes=names, selector=selector)
                yield OneOfEach(value, names, None if value is None else self._one_of(one))

    def _one_of(self, proposal: proposals.Proposal) -> Forecast:
        """Taking nodes out of service opens only what the plan finds, so the rules need not be asked each time."""
        if proposal.edits_objects:
            return self.forecast(proposal)
        state, disruption = self.before, _out_of_service(proposal.nodes, proposal)
        found = self._plan(state, disruption)
        doubts = doubts_of(found.outcome, disruption, state, self._snapshot, proposal.manifests)
        unproved = harms.foresee(self._cluster, state, Prospect(doubts=doubts), self._time)
        opened = harms.without_repeats(self._that_count([*found.harms, *found.risks, *unproved], state))
        return replace(forecast_of(found, state, disruption, opened, state), doubts=doubts)
