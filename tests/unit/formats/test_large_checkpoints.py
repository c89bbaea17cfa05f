"""Versions 2 and 3 of the checkpoint, which only a storm or a busy audit log needs."""

import gzip
import json
from contextlib import aclosing

import pytest

from streamer.engine.core import Engine
from streamer.formats import checkpoints
from streamer.log import open_log
from streamer.log.checkpoints import find_checkpoint
from streamer.log.settings import LogSettings
from streamer.model.events import KeyframeEnd
from streamer.rules import all_rules
from tests.histories import random_timeline, settings_for
from tests.lab.processes import jsonl
from tests.lab.tools import ROOT


def in_order(checkpoint):
    whole = json.loads(checkpoints.encode(checkpoint))
    for part, key in ((whole["sight"], "listed"), (whole["history"], "master_taints")):
        part[key].sort(key=str)
    for pools in whole["history"]["tenants"].values():
        pools |= {pool: sorted(uids) for pool, uids in pools.items()}
    return whole | {
        "bindings": list(whole["history"]["bindings"]),
        "history": whole["history"] | {"carried_by_all": {}},
    }


@pytest.mark.parametrize("seed", range(5))
def test_its_sections_join_into_what_was_split(seed, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LARGE", 0)
    monkeypatch.setattr(checkpoints, "_MEMBERS", 2)
    engine, sections = Engine("test", all_rules(), settings_for(seed)), set()
    for event in random_timeline(seed, 150, upsets=True).events:
        engine.feed(event)
        if isinstance(event, KeyframeEnd):
            text, parts = checkpoints.split(taken := engine.checkpoint())
            checkpoints.join(joined := checkpoints.decode(text), parts)
            assert in_order(joined) == in_order(taken)
            sections |= {section for section, _ in parts}
    assert {"open", "changes", "bindings", "writes", "named", "versions"} <= sections


def test_a_stored_one_opens_whole(write, start):
    """The openings of its 2,000 violations have been taken by retention, so only the checkpoint has them."""
    log = write("log.db", gzip.decompress((ROOT / "tests/released/v2/log.db.gz").read_bytes()))
    assert len(jsonl("status", "--log", log)[0]["open"]) == 2000
    assert '"open": 2000' in start("detect", "--log", log).ready().logged()


async def test_a_stored_one_of_version_3_still_names_the_author_of_a_change_before_it(write):
    """A node's label was changed 2,600 times. Then a master lost its guard, and the checkpoint came during the hold."""
    log = write("log.db", gzip.decompress((ROOT / "tests/released/v4/log.db.gz").read_bytes()))
    async with aclosing(await open_log(str(log), LogSettings(), create=False)) as opened:
        audit = (await find_checkpoint(opened.cluster("test"))).whole().audit
    assert (len(audit.writes), len(audit.named), len(audit.versions["Node/worker-0"])) == (2601, 2600, 2600)
    assert len({id(each.user) for each in audit.writes}) == len({each.user for each in audit.writes}) < 10
    records = jsonl("replay", log)
    assert [(each["state"], each["cause"]["actor"]) for each in records] == [
        ("open", None),
        ("attributed", "node-tuner"),
    ]
