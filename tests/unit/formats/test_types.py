"""Each stored type against its working type, and against what the first release wrote."""

import gzip
import json
import sqlite3
from contextlib import closing

import msgspec
import pytest
from msgspec import inspect

from streamer.delivery.cursors import Cursor
from streamer.formats import checkpoints, deliveries, events, violations
from streamer.model import checkpoint as working_checkpoint
from streamer.model import events as working_events
from streamer.model import violations as working_violations
from streamer.model.objects import Demands, Owner, Placement, Pod, Selector
from tests.lab.tools import ROOT


def attributes(shape, found):
    """Those of every struct that is reachable from here, by the struct's name."""
    if isinstance(shape, inspect.StructType):
        found[shape.cls.__name__.removesuffix("AsItWas")] = {field.name for field in shape.fields} - {"schema"}
    parts = [field.type for field in getattr(shape, "fields", ())]
    parts += [*getattr(shape, "types", ()), *getattr(shape, "item_types", ())]
    for part in [*parts, getattr(shape, "item_type", None), getattr(shape, "value_type", None)]:
        if part is not None:
            attributes(part, found)
    return found


@pytest.mark.parametrize(
    ("stored", "working"),
    [
        (events.Event, working_events.Event),
        (violations.Violation, working_violations.Violation),
        (checkpoints.Checkpoint, working_checkpoint.Checkpoint),
        (deliveries.Cursor, Cursor),
    ],
)
def test_a_working_type_has_the_attributes_that_are_stored(stored, working):
    assert attributes(inspect.type_info(stored), {}) == attributes(inspect.type_info(working), {})


def test_every_field_of_a_pod_survives():
    """Pods are many, so they are copied field by field."""
    sample = {str: "x", int: 1, bool: True, Placement: Placement(host_network=True), Owner | None: Owner("a", "b", "c")}
    sample |= {Selector: (("a", "b"),), Demands | None: Demands(priority=1), tuple[str, ...]: ("c",)}
    pod = Pod(**{field.name: sample[field.type] for field in msgspec.structs.fields(Pod)})
    change = working_events.Change(time=1, verb="update", object=pod, resource_version="2", inferred=True)
    assert events.decode(events.encode(change)) == change


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize(("topic", "format"), [("events", events), ("violations", violations)])
def test_a_record_of_the_first_release_is_written_again_with_all_that_it_had(write, topic, format):
    log = write("log.db", gzip.decompress((ROOT / "tests/released/v1/log.db.gz").read_bytes()))
    with closing(sqlite3.connect(log)) as db:
        texts = [text for (text,) in db.execute(f"SELECT value FROM {topic}")]
    assert texts and all(holds(json.loads(format.encode(format.decode(text))), json.loads(text)) for text in texts)
