"""The phrases that several rules share. They are for people alone, and may be reworded."""

from collections.abc import Iterable, Mapping

from streamer.model.objects import Pod, Workload
from streamer.model.text import count, first, some
from streamer.policy.inferred import short_name
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import TrialPod
from streamer.scheduling.budgets import Refusing


def workload_title(workload: Workload) -> str:
    return f"{workload.kind} {workload.namespace}/{workload.name}"


def pod_title(pod: Pod) -> str:
    if not isinstance(pod, TrialPod):
        return f"Pod {pod.namespace}/{pod.name}"
    kind, namespace, name = pod.workload
    return f"Pod {namespace}/{name}" if kind == "Pod" else f"A new pod of {kind} {namespace}/{name}"


def runs_on(pod: Pod) -> str:
    return "could land on" if isinstance(pod, TrialPod) else "runs on"


def pod_family(pod: Pod) -> str:
    """A name that the pods of one owner share."""
    kind, name = pod.owner.workload if pod.owner else ("", "")
    return f"Pods of {kind} {pod.namespace}/{name}" if kind else f"Pods in {pod.namespace}"


def dedication(master: NodeFacts) -> str:
    """Says why a master counts as dedicated or not, after a space, if that is a guess."""
    if not master.guessed:
        return ""
    return f" {master.name} counts as {'dedicated' if master.dedicated else 'schedulable'} because {master.why}."


def pool_title(pool: str) -> str:
    return f"pool {short_name(pool)}"


def deadlock(workload: Workload) -> str:
    """Says that a rollout waits for its own old pods."""
    assert workload.strategy
    return (
        f"The rollout of {workload_title(workload)} is deadlocked: the new pod would fit once an old one had left, but "
        f"with {count(workload.replicas or 1, 'replica')}, maxUnavailable {workload.strategy.max_unavailable} lets "
        "no more leave."
    )


def budget_names(held: Iterable[Refusing]) -> tuple[str, ...]:
    return tuple(sorted({f"{budget.namespace}/{budget.name}" for refusing in held for budget in refusing.budgets}))


def what_budgets_hold(held: Mapping[Refusing, list[Pod]]) -> str:
    reasons = [f"{some((pod.name for pod in pods), 2)} cannot go, as {refusing}" for refusing, pods in held.items()]
    return "; ".join(first(reasons, 5))
