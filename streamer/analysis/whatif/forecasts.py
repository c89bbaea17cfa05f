"""What `whatif` answers with."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from streamer.analysis.whatif.controllers import CoverageChange, still_wanted
from streamer.analysis.whatif.disruption import Disruption, Move, Outcome
from streamer.analysis.whatif.plan import Plan
from streamer.analysis.whatif.upgrades import Upgrade
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Pod, path
from streamer.model.owners import workload_name
from streamer.model.violations import Violation
from streamer.rules.prospects import TIGHT

Verdict = Literal["safe", "not-proved", "tight", "unsafe"]


class Eviction(Struct, tag_field="type", tag="eviction"):
    namespace: str
    name: str
    node: str
    after_seconds: int
    workload: str  # Kind/name; empty for a pod that has no controller
    returns: bool  # it is made again, and the plan has a place for it
    reason: str  # drained, lost, tainted or preempted
    to: str | None  # the node that the plan gave it; the scheduler may choose another
    new_node: str | None  # which node it needs to be made
    conditions: list[str]  # it returns only if these hold


class NewNode(Struct, tag_field="type", tag="new-node"):
    """Some pods of a workload need a node that an autoscaler may make."""

    workload: str  # Kind/namespace/name
    pods: int
    node: str


class Outage(Struct, tag_field="type", tag="outage"):
    """A workload would have no replica left until its replacements start."""

    workload: str  # Kind/namespace/name
    replicas: int


class UpgradeRun(Struct, tag_field="type", tag="upgrade"):
    """How far an upgrade would get."""

    nodes: int
    steps: int
    stops_at: list[str]  # the nodes whose drains would never end; empty if it gets through
    left_out: list[str]
    down_meanwhile: dict[str, str]  # by Kind/namespace/name: the node for which each workload would wait


class Forecast(Struct, kw_only=True):
    """The whole answer about one change. The violations and the doubts give the verdict, and the rest is detail."""

    opened: list[Violation]
    evictions: list[Eviction]
    new_nodes: list[NewNode]
    outages: list[Outage]
    conditions: Counter[str]  # how many of the pods that were given a place have each
    upgrade: UpgradeRun | None = None
    doubts: list[str] = []  # what it depends on that is not known
    stranded: list[str] = []  # the StatefulSets' pods on lost nodes, which wait for a person
    placeholders: int = 0  # the pods of negative priority that would find no place, which fails nothing
    flags: list[str] = []  # that `kubectl drain` would need
    placement_only: bool = False  # a template is new or has changed, and the API server was not asked about it
    resolved: list[Violation] = []
    coverage: list[CoverageChange] = []

    @property
    def verdict(self) -> Verdict:
        failing = [violation for violation in self.opened if violation.severity != "info"]
        if failing:
            return "tight" if all(violation.case == TIGHT for violation in failing) else "unsafe"
        return "not-proved" if self.doubts else "safe"

    def rows(self) -> list[object]:
        """Lists what `-o jsonl` prints. A verdict gets a row only where the exit status does not tell it all."""
        summary = {
            "type": "verdict",
            "verdict": self.verdict,
            "conditions": {str(k): v for k, v in self.conditions.items()},
        }
        extra = [summary] if self.verdict in ("tight", "not-proved") or self.conditions else []
        found = [*self.opened, *self.resolved, *self.coverage, *self.evictions, *self.new_nodes, *self.outages]
        return [*found, *filter(None, [self.upgrade]), *extra]


class OneOfEach(NamedTuple):
    """One of the trials of `--each`. The nodes that lack the label come under None, with no forecast."""

    value: str | None
    nodes: list[str]
    forecast: Forecast | None

    def row(self) -> dict[str, object]:
        result = self.forecast
        return {
            "type": "trial",
            "value": self.value,
            "nodes": self.nodes,
            "verdict": result.verdict if result else None,
            "violations": [violation.id for violation in result.opened] if result else [],
            "conditions": list(map(str, result.conditions)) if result else [],
        }


def _eviction(move: Move, pod: Pod, delay: int, state: ClusterState) -> Eviction:
    place = move.place
    returns = still_wanted(state, pod) if pod.of_daemonset and not move.made else bool(move.made) and not move.stuck
    conditions = list(map(str, place.doubts))
    where = place.node or None, place.new_node or None
    return Eviction(
        pod.namespace, pod.name, pod.node, delay, workload_name(pod), returns, move.reason, *where, conditions
    )


def _outages(outcome: Outcome, state: ClusterState, lost: Collection[str]) -> Iterator[Outage]:
    gone = [*outcome.never_evicted, *(move.left for move in outcome.moves if move.left and move.reason == "lost")]
    for key, replicas in sorted(
        Counter(pod.workload_key for pod in gone if pod.priority >= 0 and not pod.unready).items()
    ):
        pods = state.pods.of_workload(key)
        if pods and not any(pod.node and pod.node not in lost and not pod.unready for pod in pods):
            yield Outage(path(*key), replicas)


def _run_of(outcome: Outcome, upgrade: Upgrade) -> UpgradeRun:
    nodes = sum(len(lane.nodes) for lane in upgrade.lanes)
    down = {path(*key): node for key, node in sorted(outcome.down_meanwhile.items())}
    return UpgradeRun(nodes, outcome.steps, sorted(outcome.held), upgrade.left_out, down)


def forecast_of(
    found: Plan, state: ClusterState, disruption: Disruption, opened: list[Violation], before: ClusterState
) -> Forecast:
    """Sums a plan up for the user. `state` has the change's nodes and workloads, and `before` has today's pods."""
    moves = found.outcome.moves
    delays = {(pod.namespace, pod.name): delay for pod, delay in disruption.tainted}
    leaving = [(move, move.left) for move in moves if move.left]
    new_nodes = Counter((move.workload, move.place.new_node) for move in moves if move.place.new_node)
    drained = [pod for move, pod in leaving if move.reason == "drained"]
    needed = {
        "--force": any(pod.owner is None or pod.owner.loose for pod in drained),
        "--delete-emptydir-data": any(pod.demands and pod.demands.scratch for pod in drained),
    }
    lost = (pod for move, pod in leaving if move.reason == "lost")
    if any(violation.severity != "info" for violation in opened):  # what is not proved matters only for a yes
        opened = [violation for violation in opened if violation.rule != "not-proved"]
    return Forecast(
        opened=opened,
        upgrade=_run_of(found.outcome, disruption.upgrade) if disruption.upgrade else None,
        flags=[flag for flag, is_needed in needed.items() if is_needed and not disruption.upgrade],
        stranded=sorted(f"{pod.namespace}/{pod.name}" for pod in lost if pod.workload_key[0] == "StatefulSet"),
        placeholders=sum(1 for move in moves if move.place.why and move.made and move.made.priority < 0),
        evictions=[_eviction(move, pod, delays.get((pod.namespace, pod.name), 0), state) for move, pod in leaving],
        new_nodes=[NewNode(path(*key), pods, node) for (key, node), pods in sorted(new_nodes.items())],
        outages=list(_outages(found.outcome, before, disruption.nodes)),
        conditions=Counter(doubt for move in moves for doubt in move.place.doubts),
    )
