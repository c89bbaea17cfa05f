"""What the page of one workload, node or pod shows."""

from typing import NamedTuple

from streamer.engine.state.cluster import ClusterState
from streamer.model.kinds import WORKLOAD_KINDS
from streamer.model.objects import Name, Object, Pod, Workload, path
from streamer.model.snapshot import Key
from streamer.model.stages import Stage, stage_of
from streamer.model.times import millis
from streamer.query.story.explain import Story, explain
from streamer.query.story.readiness import Step
from streamer.query.story.what_happened import Past
from streamer.web.cards import Axis
from streamer.web.shown import Few, few

_PODS = 250
_MARKS = 200
_AGENTS = 50


class Mark(NamedTuple):
    x: float
    tone: str
    text: str


class Chart(NamedTuple):
    """Ready against wanted pods, in a box of 100 by 100."""

    axis: Axis
    top: int
    ready: int
    wanted: int
    ready_path: str
    wanted_path: str
    marks: list[Mark]


class ObjectView(NamedTuple):
    key: Key
    gone: bool
    story: Story
    fix: str
    owner: Key | None
    chart: Chart | None
    pods: Few[tuple[Pod, Stage]]
    not_created: int
    lacks: Few[tuple[Name, str]]  # a node's missing agents, each with the reason


def _path(axis: Axis, levels: list[tuple[int, int]], top: int) -> str:
    """Draws steps. Of those that fall on one spot, the lowest and the last are kept, so that no dip is lost."""
    spots: dict[float, tuple[int, int]] = {}
    for time, level in levels:
        x = round(axis.place(time, time)[0], 1)
        spots[x] = min(level, spots.get(x, (level,))[0]), level
    steps = (f"H{x}V{100 - 100 * low / top:.1f}V{100 - 100 * last / top:.1f}" for x, (low, last) in spots.items())
    return f"M0 100{''.join(steps)}H100"


def _chart(past: Past, key: Key, obj: Workload, pods: list[Pod]) -> Chart:
    ready = sum(stage_of(pod).stage is Stage.READY for pod in pods)
    unchanged = Step(past.start, ready, len(pods) if obj.replicas is None else obj.replicas, None)
    steps = past.readiness[key].steps if key in past.readiness else [unchanged]
    axis = Axis(past.start, past.end)
    top = max(max(step.ready, step.wanted, 1) for step in steps)
    events = [(millis(edit.cause.time), "info", str(edit.cause)) for edit in past.edits_of.get(path(*key), ())]
    for step in steps:
        if step.pod and step.departure and (departure := step.departure.departure):
            events.append((step.time, "critical", f"{step.pod.name} {departure.summary}"))
    marks = [Mark(axis.place(time, time)[0], tone, text) for time, tone, text in sorted(events) if time >= past.start]
    ready_path = _path(axis, [(step.time, step.ready) for step in steps], top) + "V100"
    wanted_path = _path(axis, [(step.time, step.wanted) for step in steps], top)
    return Chart(axis, top, steps[-1].ready, steps[-1].wanted, ready_path, wanted_path, marks[-_MARKS:])


def _pods(state: ClusterState, key: Key, obj: Object | None) -> list[Pod]:
    if isinstance(obj, Pod):
        return [obj] if state.get("Pod", *key[1:]) else []
    if key[0] == "Node":
        return list(state.pods.on(key[2]))
    return [pod for pod in state.objects["Pod"].values() if pod.namespace == key[1] and pod.workload_key == key]


def _lacking_agents(state: ClusterState, name: str) -> list[tuple[Name, str]]:
    node = state.nodes[name]
    found = []
    for key, daemon in sorted(state.daemons.items()):
        if not state.pods.runs(daemon.obj, name):
            found.append((key, str(daemon.refusal(node) or "it is eligible, and has no pod here")))
    return found


def view_of(past: Past, key: Key) -> ObjectView:
    """Gathers what an object's page shows. Raises a StreamerError, with near matches, if there is no such object."""
    story = explain(past, path(*key))
    state = past.engine.state
    obj = past.find(*key)
    gone = obj is None or (obj.namespace, obj.name) not in state.objects[obj.kind]
    pods = [pod for pod in _pods(state, key, obj) if not pod.finished]
    staged = sorted(
        ((pod, stage_of(pod).stage) for pod in pods), key=lambda each: (each[1] is Stage.READY, each[0].name)
    )
    return ObjectView(
        key,
        gone,
        story,
        fix="\n".join(story.sections.get("Fix", ())),
        owner=obj.workload_key if isinstance(obj, Pod) and obj.workload_key[0] in WORKLOAD_KINDS else None,
        chart=_chart(past, key, obj, pods) if isinstance(obj, Workload) and key[0] in WORKLOAD_KINDS else None,
        pods=few(staged, _PODS),
        not_created=obj.progress.missing if isinstance(obj, Workload) and obj.progress and not gone else 0,
        lacks=few(_lacking_agents(state, key[2]) if key[0] == "Node" and not gone else [], _AGENTS),
    )
