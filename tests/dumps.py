"""Puts the questions of `check`, `why` and `whatif` to some objects, in this process."""

import msgspec

from streamer.analysis import why as analysis
from streamer.analysis.whatif import WhatIf
from streamer.analysis.whatif.proposals import Proposal
from streamer.engine.scan import scan, state_of
from streamer.model.kinds import KINDS
from streamer.model.settings import Settings
from streamer.model.snapshot import Manifests, Origin, Snapshot
from streamer.rules import all_rules
from tests import builders as b
from tests.timeline import START, trimmed


def _templates(raws):
    return {
        (raw["kind"], raw["metadata"].get("namespace", ""), raw["metadata"]["name"]): msgspec.json.encode(template)
        for raw in raws
        if (template := raw.get("spec", {}).get("template"))
    }


class Dump:
    def __init__(self, *objects, **settings):
        self.snapshot = Snapshot(kinds=set(KINDS), last_heard=START)
        for raw in (b.namespace(), *objects):
            self.snapshot.add(trimmed(raw))
        self.snapshot.whole_templates = _templates(objects)
        self.settings = msgspec.convert(settings, Settings)

    def check(self):
        found = scan("test", all_rules(), state_of(self.snapshot, self.settings), self.snapshot, START)
        for error in found.failures.values():
            raise error
        return found.violations

    def why(self, kind, name, namespace="shop"):
        return analysis.why(state_of(self.snapshot, self.settings), (kind, namespace, name))[0]

    def _proposal(self, *manifests, **change):
        objects = {(obj.kind, obj.namespace, obj.name): obj for obj in map(trimmed, manifests)}
        whole = Manifests(
            objects, whole_templates=_templates(manifests), origins=dict.fromkeys(objects, Origin("f", 1))
        )
        return Proposal(manifests=whole, **change)

    def whatif(self, *manifests, **change):
        trying = WhatIf("test", all_rules(), self.snapshot, self.settings, START)
        return trying.forecast(self._proposal(*manifests, **change))

    def each(self, label, **change):
        trials = WhatIf("test", all_rules(), self.snapshot, self.settings, START).each(label, self._proposal(**change))
        return {trial.value: trial.forecast and trial.forecast.verdict for trial in trials}


def running(workload, *nodes, **more):
    """The workload, with one pod on each of these nodes."""
    name = workload["metadata"]["name"]
    return [workload, *(b.replica(workload, f"{name}-{number}", node, **more) for number, node in enumerate(nodes))]


def rules_of(violations):
    return sorted(violation.rule for violation in violations if violation.severity != "info")
