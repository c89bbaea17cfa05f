"""The budgets that would hold every later drain, once a pull request has been rolled out."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamer.analysis.whatif.edits import Edit
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import PodDisruptionBudget
from streamer.model.snapshot import Manifests
from streamer.scheduling.budgets import Refusing, allowance_of
from streamer.scheduling.layout import Layout


def _once_rolled_out(state: ClusterState, edited: Sequence[Edit]) -> Layout:
    remade = {(pod.namespace, pod.name) for edit in edited for pod in edit.pods}
    pods = [pod for name, pod in state.objects["Pod"].items() if name not in remade]
    for edit in edited:
        pods += (replace(edit.new, name=f"{edit.key[2]}-{number}") for number in range(edit.replicas))
    return Layout({}, {(pod.namespace, pod.name): pod for pod in pods}, {})


def _always_refusing(budget: PodDisruptionBudget, layout: Layout, state: ClusterState) -> Refusing | None:
    """Says why no pod of a budget could ever be evicted: it allows nothing, or another covers the same pod."""
    drained = [pod for pod in layout.labelled.matching(budget.namespace, budget.selector) if pod.ordinary]
    for pod in drained:
        covering = state.budgets_over(pod)
        if len(covering) > 1:
            return Refusing(tuple(allowance_of(each, layout, state) for each in covering))
    allowance = allowance_of(budget, layout, state)
    return Refusing((allowance,)) if drained and allowance.is_hopeless and allowance.healthy else None


def shut_budgets(
    before: ClusterState, after: ClusterState, manifests: Manifests, edited: Sequence[Edit]
) -> list[Refusing]:
    """Looks at the budgets of the manifests, and at those over the edited workloads that are not shut already."""
    budgets = {obj for obj in manifests.objects.values() if isinstance(obj, PodDisruptionBudget)}
    others = {budget for edit in edited for budget in after.budgets_over(edit.new)} - budgets
    budgets |= {budget for budget in others if not _always_refusing(budget, before.layout, before)}
    if not budgets:
        return []
    layout = _once_rolled_out(after, edited)
    found = (
        _always_refusing(budget, layout, after)
        for budget in sorted(budgets, key=lambda each: (each.namespace, each.name))
    )
    return list(dict.fromkeys(filter(None, found)))
