"""What a change would break or mend, once the controllers have answered it.

`WhatIf.forecast` makes the change on a copy of the cluster, and then asks two different questions.

1. Would each pod that has to move, or that a manifest makes, find a place? `plan` plays that out pod by pod, with room
   and budgets, and the rules' forecasts put what got stuck into words.
2. Would any rule open once things have settled? The scheduler may choose any node that fits, so each new pod stands as
   a trial pod on every sort of node that it could land on. The rules then judge the cluster before and after.

The types follow that path. A `Proposal` is what the user typed, and a `Disruption` is what it does to pods. One `Play`
of that gives an `Outcome`, whose facts go to the rules as a `Prospect`; each rule's forecast answers with `Harm`s,
which become violations. A `Plan` has those of the best play. The second question gives `Findings` for before and
after. The `Forecast` joins both answers.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace as copy_with
from functools import partial

from msgspec.structs import replace

from streamer.analysis.whatif import harms, proposals
from streamer.analysis.whatif.aftermath import Aftermath
from streamer.analysis.whatif.budgets import shut_budgets
from streamer.analysis.whatif.controllers import daemonset_controllers, evicted_by_taints
from streamer.analysis.whatif.disruption import Disruption
from streamer.analysis.whatif.doubts import doubts_of
from streamer.analysis.whatif.edits import edits
from streamer.analysis.whatif.findings import Findings
from streamer.analysis.whatif.forecasts import Forecast, OneOfEach, forecast_of
from streamer.analysis.whatif.plan import Plan, plan
from streamer.analysis.whatif.restarts import bystanders
from streamer.analysis.whatif.trials import Landings
from streamer.analysis.whatif.upgrades import Upgrade, upgrade_of
from streamer.engine.judging.subjects import target_of
from streamer.engine.scan import scan, state_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.errors import StreamerError
from streamer.model.labels import parse_pairs, parse_selector
from streamer.model.objects import ZONE
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.model.times import HOUR
from streamer.model.violations import SET_ASIDE, Violation
from streamer.rules.api import Rules
from streamer.rules.prospects import Prospect
from streamer.scheduling.node_sets import each_position

# The first depends on the scheduler's scores, and the others on what has happened rather than on how things are.
# Only their checks are left out. A rule's forecast is always asked.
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


def _upgrade(snapshot: Snapshot, state: ClusterState, proposal: proposals.Proposal) -> Upgrade | None:
    if not proposal.upgrade:
        return None
    chosen = set(state.nodes)
    if proposal.chooses_nodes:
        chosen = {node.name for node in proposals.chosen_nodes(snapshot, proposal)}
    return upgrade_of(state, chosen, proposal.max_unavailable)


def _out_of_service(nodes: Iterable[str], proposal: proposals.Proposal) -> Disruption:
    if proposal.lose:
        return Disruption(frozenset(nodes), lost=True, lost_selector=parse_selector(proposal.selector or "") or ())
    return Disruption(frozenset(nodes))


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
        self._cluster = cluster
        self._time = time
        self._progress = progress
        self._rules = {name: rule for name, rule in rules.items() if name not in _NOT_PREDICTED}
        # The question is about the settled cluster, so no grace applies, and a trial pod has waited long enough.
        # A trial pod dates from 1970, so the present must be well after that even if the dump has no timestamps.
        self._snapshot = copy_with(snapshot, taken=None, open=[], last_heard=max(snapshot.present(), HOUR))
        self.before = state_of(self._snapshot, settings)

    def _that_count(self, violations: Iterable[Violation], state: ClusterState) -> list[Violation]:
        """Leaves out those of a rule that is switched off, and those that an exception covers."""
        counted = [
            each
            for each in violations
            if state.settings.enabled(each.rule) and not state.exceptions(self._time, each.rule, target_of(each))
        ]
        return sorted(counted, key=lambda violation: (violation.rule, violation.victim))

    def _judge(self, state: ClusterState, source: Snapshot, landings: Landings) -> Findings:
        state.infer_guards(state.all_nodes_known)
        known = copy_with(source, kinds=source.kinds | {"Pod"})  # the trial pods are, even if no other is
        return Findings(scan(self._cluster, self._rules, state, known, self._time).violations, state, landings.pods)

    def _foresee(self, state: ClusterState, prospect: Prospect) -> list[Violation]:
        return self._that_count(harms.foresee(self._cluster, state, prospect, self._time), state)

    def _plan(self, state: ClusterState, disruption: Disruption) -> Plan:
        return plan(state, disruption, partial(self._foresee, state))

    def forecast(self, proposal: proposals.Proposal) -> Forecast:
        """Tries one change. Everything that reads today's pods comes before the aftermath, which replaces them."""
        snapshot = self._snapshot
        before = self.before
        changed = copy_with(snapshot, objects=dict(snapshot.objects), kinds=set(snapshot.kinds))
        proposals.apply(changed, proposal)
        after = _state_after(snapshot, changed, before.settings)
        leaving = proposals.chosen_nodes(snapshot, proposal) if proposal.drain or proposal.lose else []
        controllers = daemonset_controllers(before, after)
        edited = edits(before, after, proposal.manifests, snapshot.whole_templates)
        rolled_out = {edit.key for edit in edited if edit.restarts_daemon_pods}
        arrivals = (each.arrivals() for each in controllers if each.coverage.gained)
        disruption = _out_of_service((node.name for node in leaving), proposal)._replace(
            tainted=tuple(evicted_by_taints(before, after)),
            edits=tuple(edited),
            daemon_pods=tuple((pod, nodes) for pod, nodes in arrivals if pod.workload_key not in rolled_out),
            bystanders=tuple(bystanders(before, after, proposal.manifests, edited)),
            earlier=before,
            upgrade=_upgrade(snapshot, after, proposal),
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
        aftermath = Aftermath(before, after, disruption.nodes)
        aftermath.roll_out(disruption.edits, {move.workload for move in found.outcome.moves if move.stuck})
        # An upgrade moves every pod, and leaves each where the rules allowed it to be before.
        aftermath.evict(move for move in found.outcome.moves if not (proposal.upgrade and move.reason == "drained"))
        for controller in controllers:
            aftermath.now.pods |= {(pod.namespace, pod.name): pod.workload_key for pod in controller.run()}
        prospect.refused = aftermath.schedule()
        earlier = self._judge(before, snapshot, aftermath.was)
        later = self._judge(after, changed, aftermath.now)
        for name in aftermath.was.pods:  # the next value of `--each` starts from the same cluster
            before.put("Pod", name, None)
        by_rules = [*self._foresee(after, prospect), *later.opened_since(earlier)]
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
        nodes = self.before.layout.nodes
        chosen = nodes.all
        if proposal.chooses_nodes:
            chosen = nodes.named(each.name for each in proposals.chosen_nodes(self._snapshot, proposal))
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
        """Tries one value of `--each`. A plain drain or loss opens only what the plan finds, so no check is asked."""
        if proposal.edits_objects:
            return self.forecast(proposal)
        state = self.before
        disruption = _out_of_service(proposal.nodes, proposal)
        found = self._plan(state, disruption)
        doubts = doubts_of(found.outcome, disruption, state, self._snapshot, proposal.manifests)
        unproved = self._foresee(state, Prospect(doubts=doubts))
        opened = harms.without_repeats(self._that_count([*found.harms, *found.risks, *unproved], state))
        return replace(forecast_of(found, state, disruption, opened, state), doubts=doubts)
