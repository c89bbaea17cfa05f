"""What a change would break or mend, once the controllers have answered it."""

from dataclasses import replace as copy_with

from msgspec import Struct

from streamer.analysis.whatif import harms, proposals
from streamer.analysis.whatif.controllers import CoverageChange, evicted, run_daemonset, still_wanted
from streamer.analysis.whatif.trials import Landings, Trial, edited, successor, workload_key
from streamer.analysis.whatif.verdicts import Verdicts, workload_of
from streamer.engine.lifecycle.records import make_violation
from streamer.engine.scan import scan, state_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import workload_name
from streamer.model.settings import Settings
from streamer.model.snapshot import Manifests, Snapshot
from streamer.model.times import HOUR
from streamer.model.violations import SET_ASIDE, Violation
from streamer.rules.api import Rules


class Eviction(Struct, tag_field="type", tag="eviction"):
    namespace: str
    name: str
    node: str
    after_seconds: int
    workload: str  # Kind/name; empty for a pod that has no controller
    returns: bool  # it is made again, and some node accepts it


class Forecast(Struct):
    opened: list[Violation]
    resolved: list[Violation]
    coverage: list[CoverageChange]
    evictions: list[Eviction]
    before: ClusterState


def _state_after(before: ClusterState, changed: Snapshot) -> ClusterState:
    after = state_of(changed, before.settings)
    # Otherwise taking the guard off the last master would look like a cluster that never had one.
    after.recall_guards(before.master_taints, before.inference.carried_by_all)
    after.infer_guards(after.all_nodes_known)
    return after


class _Settling:
    """The changed cluster, as each controller answers the change in turn."""

    def __init__(self, before: ClusterState, after: ClusterState, drained: set[str]) -> None:
        self.before, self.after, self._drained = before, after, drained
        self.was, self.now = Landings(before), Landings(after, drained)
        self._trials: dict[Trial, Trial | None] = {}  # each with its like before the change
        self.harms: list[harms.Harm] = []

    def roll_out(self, manifests: Manifests) -> None:
        for old, made, pods in edited(self.before, manifests):
            new = made._replace(evicted=any(pod.node in self._drained and pod.ordinary for pod in pods))
            self._trials[new] = old
            if not self.now.nodes_for(new) and new.workload[0] != "Pod":
                continue  # the rollout stalls, and the old pods stay
            for pod in pods:
                self.after.put("Pod", (pod.namespace, pod.name), None)

    def evict(self) -> list[Eviction]:
        rolled, evictions = {trial.workload for trial in self._trials}, []
        for pod, delay in list(evicted(self.before, self.after, self._drained)):
            self.after.put("Pod", (pod.namespace, pod.name), None)
            again = successor(self.after, pod) if pod.owner and not pod.of_daemonset else None
            returns = bool(self.now.nodes_for(again)) if again else still_wanted(self.after, pod)
            evictions.append(Eviction(pod.namespace, pod.name, pod.node, delay, workload_name(pod), returns))
            if pod.owner is None:
                self.harms.append(harms.pod_lost(pod))
            elif again and again.workload not in rolled:
                self._trials[again] = again
        return evictions

    def run_daemonsets(self) -> list[CoverageChange]:
        before, after, coverage = self.before, self.after, []
        alike = before.scheduler == after.scheduler and before.objects["Namespace"] == after.objects["Namespace"]
        nodes = [name for name, node in after.nodes.items() if node != before.nodes.get(name)] if alike else None
        for _, daemonset in sorted(after.objects["DaemonSet"].items()):
            if not daemonset.terminating:
                change, made = run_daemonset(before, after, daemonset, nodes)
                if change.gained or change.lost:
                    coverage.append(change)
                self.now.pods |= {(pod.namespace, pod.name): workload_key(pod) for pod in made}
                self.harms += [
                    *harms.nodes_lost(before, daemonset, change),
                    *harms.runs_nowhere(before, after, daemonset),
                ]
        return coverage

    def schedule(self) -> None:
        for new, old in self._trials.items():
            self.now.put(new)
            if old:
                self.was.put(old)
            if not self.now.nodes_for(new) and (old is None or self.was.nodes_for(old)):
                self.harms += harms.unplaced(self.after, new)


def _counts(violation: Violation, state: ClusterState, time: int) -> bool:
    """Exceptions apply to the workload as a subject too, and to the findings that no rule makes."""
    kind, namespace, name = workload_of(violation.subject, state)
    workload, node = "" if kind in ("Pod", "Node") else f"{kind}/{name}", violation.node or ""
    matching = state.policy.exceptions(violation.rule, namespace, violation.subject.name, workload, node)
    return state.settings.enabled(violation.rule) and not any(end is None or time < end for _, end in matching)


def forecast(
    cluster: str, rules: Rules, snapshot: Snapshot, proposal: proposals.Proposal, settings: Settings, time: int
) -> Forecast:
    # The question is about the settled cluster, so no grace applies, and a trial pod has waited long enough.
    snapshot = copy_with(snapshot, taken=None, open=[], last_heard=max(snapshot.present(), HOUR))
    changed = copy_with(snapshot, objects=dict(snapshot.objects), kinds=set(snapshot.kinds))
    proposals.apply(changed, proposal)
    drained = {node.name for node in proposals.chosen_nodes(snapshot, proposal)} if proposal.drain else set()
    before = state_of(snapshot, settings)
    settling = _Settling(before, _state_after(before, changed), drained)
    settling.roll_out(proposal.manifests)
    evictions, coverage = settling.evict(), settling.run_daemonsets()
    settling.schedule()

    def judge(state: ClusterState, source: Snapshot, landings: Landings) -> Verdicts:
        state.infer_guards(state.all_nodes_known)
        known = copy_with(source, kinds=source.kinds | {"Pod"})  # the trial pods are, even if no other is
        return Verdicts(scan(cluster, rules, state, known, time).violations, state, landings.pods)

    earlier, later = judge(before, snapshot, settling.was), judge(settling.after, changed, settling.now)
    for name in settling.was.pods:
        before.put("Pod", name, None)
    opened = later.opened_since(earlier)
    opened += [each for each in later.violations if each.rule == SET_ASIDE]  # a gate must not pass on a failed rule
    opened += [make_violation(cluster, settling.after, *harm, since=time, time=time) for harm in settling.harms]
    opened = list({each.id: each for each in reversed(opened) if _counts(each, settling.after, time)}.values())
    opened.sort(key=lambda violation: (violation.rule, violation.victim))
    return Forecast(opened, later.resolved_since(earlier), coverage, evictions, before)
