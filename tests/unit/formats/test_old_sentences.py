"""The facts of a record that an earlier release wrote as sentences."""

import json

import msgspec
import pytest

from streamer.formats import checkpoints, old_sentences, violations
from streamer.formats.codec import convert
from streamer.model.differences import Difference, summarize
from streamer.model.steps import script
from streamer.model.violations import Finding
from tests.histories import random_timeline
from tests.unit.engine.test_incidents import cases_that_outlast_their_words


@pytest.mark.parametrize(
    ("summary", "difference"),
    [
        ("taint a/b=c:NoSchedule removed from n", Difference("taint", "a/b:NoSchedule", old="c")),
        ("taint a:NoExecute added to n", Difference("taint", "a:NoExecute", new="")),
        ("label a/b= set on n", Difference("label", "a/b", new="")),
        ("label a removed from namespace n", Difference("label", "a")),
        ("n uncordoned", Difference("cordon", new="false")),
        ("n stopped being Ready", Difference("ready", new="false")),
        ("Pod shop/p created with nodeName n", Difference("created", new="n")),
        ("DaemonSet shop/d marked for deletion", Difference("marked-for-deletion")),
        (
            "template of DaemonSet s/d changed: nodeSelector set to a=b",
            Difference("template", "nodeSelector", new="a=b"),
        ),
        ('node selector of namespace n set to ""', Difference("selector", new="")),
        ("defaultNodeSelector removed", Difference("defaultNodeSelector")),
        ("Node n came back without the label a=b", Difference("returned", old="a=b")),
    ],
)
def test_a_sentence_gives_its_difference(summary, difference):
    assert [Difference(*facts) for facts in old_sentences.differences_in(summary)] == [difference]


# The sorts of difference that a release had words for.
RELEASED = {
    *("created", "appeared", "deleted", "bound", "ended", "taint", "label", "cordon", "ready", "kubelet", "selector"),
    *("mastersSchedulable", "defaultNodeSelector"),
}


def as_released(record):
    stored = json.loads(violations.encode(record))
    for field in ("incident", "group", "case", "revision"):
        del stored[field]
    (stored["cause"] or {}).pop("differences", None)
    return violations.decode(json.dumps(stored).encode())


def test_a_record_without_facts_gets_them_back():
    records = [record for seed in range(5) for record in random_timeline(seed, 150, upsets=False).records()]
    for record in records + cases_that_outlast_their_words().records():
        if record.case in ("pressure", "queued", "shared-fault"):  # no release had these
            continue
        old = as_released(record)
        assert old.case == record.case and (record.case != "start-up" or old.group == record.group)
        if (cause := old.cause) and {each.what for each in record.cause.differences} <= RELEASED:
            assert (
                summarize(cause.object.kind, cause.object.namespace, cause.object.name, cause.differences)
                == cause.summary
            )


def test_a_held_finding_of_an_older_checkpoint_gets_its_context():
    text = "kubectl a 2>/dev/null || kubectl b\n# Then wait."
    stored = {"severity": "info", "problem": "p", "message": "m", "remedy": text}
    finding = convert(msgspec.convert(stored, checkpoints.Finding), Finding)
    assert script(finding.remedy) == text
    assert script(finding.remedy, "x") == "kubectl a --context=x 2>/dev/null || kubectl b --context=x\n# Then wait."
