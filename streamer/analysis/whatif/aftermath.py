"""The cluster as it would be once the controllers have answered a change, for the rules to judge."""

from collections.abc import Collection, Iterable

from streamer.analysis.whatif.disruption import Move
from streamer.analysis.whatif.edits import Edit
from streamer.analysis.whatif.trials import Landings, Trial
from streamer.engine.state.cluster import ClusterState
from streamer.model.snapshot import Key
from streamer.scheduling.next_pod import successor


class Aftermath:
    """Removes the pods that a change replaces or evicts, and puts trial pods wherever their successors could land.

    The cluster before the change gets trial pods of the old templates, so that the two can be compared.
    """

    def __init__(self, before: ClusterState, after: ClusterState, drained: Collection[str]) -> None:
        self.before = before
        self.after = after
        self.was = Landings(before)
        self.now = Landings(after, drained)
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
