"""The violations of one state, keyed so that those of two can be compared."""

from collections.abc import Mapping

from msgspec.structs import replace

from streamer.analysis.whatif.harms import about_workload
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Name
from streamer.model.snapshot import Key
from streamer.model.violations import Violation

# A trial pod stands even on a node that is down, where a real one would wait. It is not stuck there.
_DEAD_NODE = "pod-stuck-on-dead-node"
# This rule holds only while pods still run, so it falls silent when they go, though nothing is mended.
_WILL_NOT_RETURN = "workload-fits-no-node"
# Whether a new pod finds a place is the plan's to say, since a trial pod takes no room.
_NO_PLACE = "pod-fits-no-node"
_Possibility = tuple[str, Key, tuple[str, ...] | None]  # a rule, a workload, and the pools of a node if there is one


class Findings:
    """What the rules say of the cluster before the change, or after it.

    A *real* violation is about an object that exists. A *foreseen* one is about a trial pod, and is told of its
    workload. A *possibility* is a rule that a workload can break in some sort of node, which either of those shows. A
    foreseen violation is new only if that was no possibility before: a restart today would not have opened it.
    """

    def __init__(self, violations: list[Violation], state: ClusterState, trial_pods: Mapping[Name, Key]) -> None:
        self.violations = violations
        self._real: dict[tuple[str, str], tuple[Violation, Key]] = {}
        self._foreseen: dict[_Possibility, Violation] = {}  # of trial pods
        self._possible: set[_Possibility] = set()  # those, and what real pods show
        for violation in violations:
            subject = violation.subject
            node = state.nodes.get(violation.node or "")
            tried = trial_pods.get((subject.namespace or "", subject.name)) if subject.kind == "Pod" else None
            workload = tried or state.workload_key(subject.kind, subject.namespace or "", subject.name)
            possibility = (
                violation.rule,
                workload,
                tuple(membership.pool for membership in node.pools) if node else None,
            )
            if subject.kind == "Pod":
                self._possible.add(possibility)
            if not tried:
                self._real[violation.rule, violation.victim] = violation, workload
            elif possibility not in self._foreseen and (
                node is None or node.node.ready or violation.rule != _DEAD_NODE
            ):
                self._foreseen[possibility] = about_workload(violation, tried)

    def opened_since(self, earlier: "Findings") -> list[Violation]:
        real = [violation for key, (violation, _) in self._real.items() if key not in earlier._real]
        foreseen = (violation for key, violation in self._foreseen.items() if key not in earlier._possible)
        return real + [violation for violation in foreseen if violation.rule != _NO_PLACE]

    def resolved_since(self, earlier: "Findings") -> list[Violation]:
        """A pod that is replaced by one that would do the same mends nothing, nor does losing a workload's pods."""
        again = {(rule, workload) for rule, workload, _ in self._foreseen}
        again |= {(_WILL_NOT_RETURN, workload) for _, workload, pools in self._foreseen if pools is None}
        return [
            replace(violation, state="resolved", reason="fixed")
            for key, (violation, workload) in earlier._real.items()
            if key not in self._real and (violation.rule, workload) not in again
        ]
