"""How many of a workload's pods were ready over time, and what each step was due to."""

from dataclasses import dataclass, field
from itertools import pairwise

from streamer.engine.state.cluster import ClusterState
from streamer.model.kinds import WORKLOAD_KINDS
from streamer.model.objects import Object, Pod, Workload
from streamer.model.snapshot import Key
from streamer.model.stages import Stage, stage_of
from streamer.query.changes.edits import Edit


@dataclass
class Step:
    time: int
    ready: int
    wanted: int
    pod: Pod | None  # the one that came or went; None where the workload itself changed
    departure: Edit | None = None


@dataclass
class Life:
    """What was seen of one pod."""

    pod: Pod  # its last version
    created: int | None = None
    bound: int | None = None
    departure: Edit | None = None


def _is_ready(pod: Object | None) -> bool:
    return type(pod) is Pod and stage_of(pod).stage is Stage.READY


@dataclass
class Readiness:
    """Follows the pods of one workload."""

    workload: Key
    steps: list[Step] = field(default_factory=list)
    lives: dict[str, Life] = field(default_factory=dict)  # by uid, in the order in which they were first seen
    _ready: set[str] = field(default_factory=set)

    def begin(self, state: ClusterState, old: Object | None, new: Object | None, time: int) -> None:
        """Notes how things stood before the first change, which the state has already taken."""
        pods = (pod for pod in state.objects["Pod"].values() if pod.namespace == self.workload[1] and pod is not new)
        self._ready = {pod.uid for pod in pods if pod.workload_key == self.workload and _is_ready(pod)}
        if old and _is_ready(old):
            self._ready.add(old.uid)
        wanted = self._wanted(state)
        if isinstance(old or new, Workload):
            wanted = 0 if old is None else getattr(old, "replicas", None) or wanted
        self.steps.append(Step(time, len(self._ready), wanted, None))

    def _wanted(self, state: ClusterState) -> int:
        """Returns how many pods the workload wants. If it states no number, that is the most that it has had."""
        kind, _, _ = self.workload
        workload = state.workload(self.workload)
        if workload and workload.replicas is not None:
            return workload.replicas
        if workload is None and kind in WORKLOAD_KINDS:
            return 0
        return max(len(self._ready), self.steps[-1].wanted if self.steps else 0)

    def note(
        self, state: ClusterState, old: Object | None, new: Object | None, time: int, departure: Edit | None
    ) -> None:
        pod = obj if type(obj := new or old) is Pod else None
        if pod:
            life = self.lives.setdefault(pod.uid, Life(pod, time if old is None else None))
            life.pod = pod
            life.departure = life.departure or departure
            if pod.node and not (type(old) is Pod and old.node):
                life.bound = time
            if _is_ready(new):
                self._ready.add(pod.uid)
            else:
                self._ready.discard(pod.uid)
        step = Step(time, len(self._ready), self._wanted(state), pod, departure)
        last = self.steps[-1]
        if departure or (step.ready, step.wanted) != (last.ready, last.wanted):
            self.steps.append(step)

    def time_below(self, start: int, end: int, none: bool = False) -> int:
        """Returns for how long in a period it had fewer pods ready than it wanted or, with `none`, had none."""
        total = 0
        for step, following in pairwise([*self.steps, Step(end, 0, 0, None)]):
            if step.ready < step.wanted and not (none and step.ready):
                total += max(min(following.time, end) - max(step.time, start), 0)
        return total

    def replacement(self, gone: Life) -> Life | None:
        """Returns the pod that was made in place of one that went. Departures and creations pair up in order."""
        made = [life for life in self.lives.values() if life.created is not None]
        went = [life for life in self.lives.values() if life.departure and life.departure.going]
        for life in sorted(went, key=_went_at):
            same_name = self.workload[0] == "StatefulSet"
            candidates = (
                each
                for each in made
                if each is not life
                and (each.created or 0) >= _went_at(life) - _OVERTAKES
                and (not same_name or each.pod.name == life.pod.name)
            )
            found = next(candidates, None)
            if life is gone:
                return found
            if found:
                made.remove(found)
        return None


_OVERTAKES = 500


def _went_at(life: Life) -> int:
    return life.departure.going.time if life.departure and life.departure.going else 0
