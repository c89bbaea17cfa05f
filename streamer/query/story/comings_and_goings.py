"""Tells in words how a workload's pods came and went, and why one pod did."""

from itertools import pairwise

from streamer.model.differences import title
from streamer.model.text import count
from streamer.model.times import SECOND, duration, iso
from streamer.query.story.readiness import Life, Readiness, Step

_SHOWN = 14


def _clock(time: int) -> str:
    return iso(time)[:19].replace("T", " ")


def shortage(readiness: Readiness, start: int, end: int) -> str:
    """Says for how long the workload was short or down. It is empty if it never was."""
    short = readiness.time_below(start, end)
    down = readiness.time_below(start, end, none=True)
    if short < SECOND:
        return ""
    none = f", and none for {duration(down)}" if down >= SECOND else ""
    return f"{title(*readiness.workload)} had fewer pods ready than it wanted for {duration(short)}{none}."


def _step_in_words(readiness: Readiness, step: Step, before: Step) -> str:
    pod = step.pod
    if pod is None:
        return f"It now wants {count(step.wanted, 'pod')}."
    if step.departure and (departure := step.departure.departure):
        return f"{pod.name} on {pod.node} {departure.summary}."
    if step.ready <= before.ready:
        return f"{pod.name} on {pod.node} stopped being Ready."
    return f"{pod.name} became Ready on {pod.node}{_wait(readiness.lives[pod.uid], ', after waiting')}."


def _wait(life: Life, opening: str) -> str:
    waited = life.bound - life.created if life.bound and life.created else 0
    return f"{opening} {duration(waited)} for a node" if waited >= 2 * SECOND else ""


def steps_of(readiness: Readiness, start: int) -> list[str]:
    """Lists the latest steps, oldest first."""
    steps = readiness.steps
    lines = [
        f"{_clock(step.time)}  {step.ready} of {step.wanted}  {_step_in_words(readiness, step, before)}"
        for before, step in pairwise(steps)
        if step.time >= start
    ]
    if len(lines) > _SHOWN:
        return [f"… {len(lines) - _SHOWN:,} earlier steps (streamer changes --pods lists them)", *lines[-_SHOWN:]]
    return lines


def went(life: Life) -> str:
    """Says when and why a pod went."""
    departure = life.departure.departure if life.departure else None
    assert departure and life.departure and life.departure.going
    pod = life.pod
    time = life.departure.going.time
    return f"Pod {pod.namespace}/{pod.name} went at {_clock(time)} from {pod.node}. It {departure.summary}."


def replaced(readiness: Readiness, life: Life) -> str:
    departure = life.departure.departure if life.departure else None
    if departure and departure.how in ("scaled-down", "owner-deleted", "deselected"):
        return "By nothing, since it was no longer wanted."
    if departure and departure.how == "rollout" and readiness.workload[0] == "Deployment":
        return "By a pod of the new template."
    successor = readiness.replacement(life) if life.pod.owner else None
    if successor is None:
        return "By nothing so far." if life.pod.owner else "By nothing, since it had no controller."
    pod = successor.pod
    if not pod.node:
        return f"By {pod.name}, which has found no node."
    waited = _wait(successor, " waited")
    where = "has gone too, from" if successor.departure else "is on"
    return f"By {pod.name}, which{waited}{waited and ' and'} {where} {pod.node}."
