"""`export` of one moment, and `--anonymize`."""

import gzip
import re
from collections import Counter
from typing import get_args

import msgspec.inspect as shapes
import pytest

from streamer.formats.codec import to_json
from streamer.model.events import Event
from streamer.model.objects import Object
from streamer.query.recording.anonymize import Anonymizer
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer
from tests.timeline import Timeline


@pytest.fixture
def dump(write):
    billing = b.workload("Deployment", "billing", replicas=1, selector={"acme.test/floor": "cellar"})
    billing["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    node = b.node("ip-10-1-2-3.acme.test", {"acme.test/floor": "attic"})
    objects = [b.master(taints=[]), b.master("master-1"), node, billing, b.replica(billing, "billing-1")]
    return write("dump.json", {"kind": "List", "items": [*objects, b.pod("ledger", "master-1")]})


def test_an_export_of_a_dump_answers_as_the_dump_does_and_holds_no_secret(dump, tmp_path):
    streamer("export", dump, "--out", out := tmp_path / "cluster.jsonl.gz")
    assert b"hunter2" not in gzip.decompress(out.read_bytes())
    for command, *flags in (["check"], ["why"], ["whatif", "--node", "master-1", "--drain"]):
        first, second = (streamer(command, source, *flags, exits=(0, 1)) for source in (dump, out))
        assert first.stdout and (first.stdout, first.returncode) == (second.stdout, second.returncode)
    assert "holds one moment" in refusal("replay", out)
    out.write_bytes(gzip.compress(b"".join(gzip.decompress(out.read_bytes()).splitlines(True)[:-2])))
    assert "is damaged" in refusal("check", out)


def test_an_anonymous_export_has_the_same_findings(dump, write, tmp_path):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[]), b.pod("ledger", "master-0"))
    history = write("history", timeline.audit("billing", "master-0").wait(30).export())
    for command, source in (("check", dump), ("replay", history)):
        streamer("export", source, "--anonymize", "--out", out := tmp_path / "out.jsonl.gz")
        assert not re.search(rb"billing|acme|ledger|shop|10-1-2-3|cellar", gzip.decompress(out.read_bytes()))
        before, after = (
            Counter((each["rule"], each["severity"], each["state"]) for each in jsonl(command, given, exits=(0, 1)))
            for given in (source, out)
        )
        assert len(before) > 1 and before == after


def planted(shape):
    """A value of that type, with a marker in every text."""
    match shape:
        case shapes.StrType():
            return "marker-0 at 192.0.2.7, [2001:db8::7] in 123456789012"
        case shapes.StructType():
            return shape.cls(**{field.name: planted(field.type) for field in shape.fields if field.name != "fields"})
        case shapes.UnionType():
            return planted(shape.types[0])
        case shapes.TupleType():
            return tuple(map(planted, shape.item_types))
        case shapes.VarTupleType():
            return (planted(shape.item_type),)
        case shapes.ListType():
            return [planted(shape.item_type)]
        case shapes.DictType():
            return {planted(shape.key_type): planted(shape.value_type)}
        case shapes.LiteralType():
            return shape.values[0]
    return {shapes.IntType: 1, shapes.BoolType: True}[type(shape)]


def test_no_field_that_is_kept_escapes_being_replaced():
    everything = [planted(shapes.type_info(kind)) for kind in (*get_args(Object), *get_args(Event))]
    markers = rb"marker|192\.0|\bdb8\b|123456789012"
    assert len(re.findall(markers, to_json(everything))) > 1000
    assert not re.search(markers, to_json(Anonymizer()(everything)))
