"""What a PodDisruptionBudget allows, worked out from its pods as the disruption controller does."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.kinds import Kind
from streamer.model.objects import Pod, PodDisruptionBudget
from streamer.model.quantities import share_of
from streamer.model.text import count
from streamer.scheduling.layout import Layout
from streamer.scheduling.pod_request import Objects

_SCALED: dict[str, Kind] = {"Deployment": "Deployment", "StatefulSet": "StatefulSet"}
_WITHOUT_SCALE = ("DaemonSet", "Job")


class Allowance(Struct, frozen=True, gc=False):
    """A budget, and how its pods stand."""

    budget: PodDisruptionBudget
    expected: int
    healthy: int
    desired: int
    unscalable: str = ""  # an owner of its pods that has no scale, which makes it allow nothing

    @property
    def allowed(self) -> int:
        if self.unscalable or self.budget.uncountable or not self.expected:
            return 0
        return max(self.healthy - self.desired, 0)

    @property
    def is_hopeless(self) -> bool:
        """Whether it would allow nothing even if all its pods were ready."""
        return not replace(self, healthy=self.expected).allowed

    def __str__(self) -> str:
        budget = self.budget
        limit = (
            f"maxUnavailable {budget.max_unavailable}"
            if budget.max_unavailable
            else f"minAvailable {budget.min_available}"
        )
        if not budget.max_unavailable and not budget.min_available:
            return f"budget {budget.namespace}/{budget.name} states no number, and so allows nothing"
        if budget.uncountable:
            why = f'cannot count its pods ("{budget.uncountable}")'
        elif self.unscalable:
            why = f"cannot count the pods of a {self.unscalable}"
        elif not self.expected:
            why = "expects no pods, since they have no controller"
        elif self.desired >= self.expected:
            why = f"wants {self.desired:,} ready of {count(self.expected, 'pod')}, so it can never allow one to go"
        else:
            why = f"wants {self.desired:,} ready, and {self.healthy:,} of {count(self.expected, 'pod')} are"
        return f"budget {budget.namespace}/{budget.name} ({limit}) {why}"


class Refusing(Struct, frozen=True, gc=False):
    """Why the API would refuse to evict a pod."""

    allowances: tuple[Allowance, ...]  # more than one is itself the reason

    @property
    def budgets(self) -> list[PodDisruptionBudget]:
        return [allowance.budget for allowance in self.allowances]

    @property
    def operator(self) -> str:
        """Names the operator that keeps this budget shut on purpose, and may open it once it has moved the pod."""
        allowance = self.allowances[0]
        on_purpose = len(self.allowances) == 1 and allowance.is_hopeless and not allowance.budget.uncountable
        return allowance.budget.operator if on_purpose else ""

    def __str__(self) -> str:
        if len(self.allowances) == 1:
            return str(self.allowances[0])
        names = " and ".join(f"{budget.namespace}/{budget.name}" for budget in self.budgets)
        return f"the budgets {names} cover the same pod, and the API evicts no such pod"


def _scale(by_owner: Counter[tuple[str, str, str]], objects: Objects) -> tuple[int, str]:
    """Adds up the replicas of the pods' owners. An owner that was not read is taken to want the pods that it has."""
    total = 0
    for (kind, namespace, name), number in sorted(by_owner.items()):
        if kind in _WITHOUT_SCALE:
            return 0, kind
        workload = objects.get(_SCALED[kind], namespace, name) if kind in _SCALED else None
        total += workload.replicas if workload and workload.replicas is not None else number
    return total, ""


def allowance_of(budget: PodDisruptionBudget, layout: Layout, objects: Objects) -> Allowance:
    tally = layout.labelled.tally(budget.namespace, budget.selector)
    healthy = tally.healthy
    if not budget.max_unavailable and not budget.min_available.endswith("%"):
        return Allowance(budget, tally.pods if budget.min_available else 0, healthy, int(budget.min_available or 0))
    expected, unscalable = _scale(tally.by_owner, objects)
    if budget.max_unavailable:
        desired = max(expected - share_of(budget.max_unavailable, expected, round_up=True), 0)
    else:
        desired = share_of(budget.min_available, expected, round_up=True)
    return Allowance(budget, expected, healthy, desired, unscalable)


def eviction_refused(pod: Pod, allowances: Sequence[Allowance]) -> Refusing | None:
    """Answers as the eviction API does, given the budgets that cover the pod."""
    pending = not pod.node or pod.starting or pod.pull_fails
    if not allowances or pending or not pod.live:
        return None
    if len(allowances) == 1:
        (allowance,) = allowances
        if pod.unready and (allowance.budget.lets_unready_go or allowance.healthy >= allowance.desired > 0):
            return None
        if allowance.allowed:
            return None
    return Refusing(tuple(allowances))
