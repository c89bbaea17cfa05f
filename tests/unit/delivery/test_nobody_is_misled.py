"""What chat and pagers hear when silences, repairs and new faults follow one another."""

import asyncio

import msgspec
import pytest

from streamer.clock import wall_clock
from streamer.delivery import notices
from streamer.delivery.digest import GATHER, Digest
from streamer.engine.core import Engine
from streamer.log import open_log
from streamer.log.records import outgoing_violation
from streamer.log.settings import LogSettings
from streamer.log.silences import BadSilence, SilenceBook
from streamer.model.checkpoint import PolicyChange
from streamer.model.incidents import Case
from streamer.model.settings import Settings
from streamer.model.silences import Author
from streamer.model.times import iso, millis
from streamer.model.violations import Finding
from streamer.query.recording.watched_periods import BlindPeriod
from streamer.rules.registry import all_rules
from streamer.web.cards import outcome_of
from tests import builders as b
from tests.lab.processes import jsonl
from tests.timeline import START, Timeline
from tests.unit.delivery.test_chat import channel
from tests.unit.delivery.test_silences import silence

ME = Author("me", self_declared=True)


def masters():
    return Timeline(*(b.master(f"master-{number}") for number in range(3)), b.worker()).wait(5)


def unguard(timeline, name, user):
    return timeline.put(b.master(name, taints=[])).audit(user, name).wait(5)


@pytest.fixture
async def cluster(tmp_path):
    cluster = (await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)).cluster("test")
    await cluster.prepare()
    return cluster


def tomorrow(**keys):
    return silence(until=iso(wall_clock() + 86_400_000), **keys)


@pytest.mark.parametrize("matcher", [{}, {"node": "*"}, {"rule": "cluster-*"}, {"cluster": "test"}])
def test_an_alarm_about_streamer_is_muted_only_by_its_name(matcher):
    alarm = notices.notice("test", "cluster-unwatched", Finding("critical", "p", "m", ()), START, START)
    assert not silence(**matcher).covers(alarm) and not silence(**matcher).covers_whole(alarm, alarm.incident, START)
    assert silence(rule="cluster-unwatched").covers(alarm)


@pytest.mark.parametrize("leaves_a_pod", [False, True])
async def test_the_silence_of_an_incident_covers_only_the_nodes_that_it_had_reached(cluster, leaves_a_pod):
    timeline = (
        unguard(masters(), "master-0", "tuner")
        .put(*[b.pod("stray"), b.pod("stray", "master-0")] * leaves_a_pod)
        .wait(5)
    )
    known = timeline.records()
    async with cluster.writer("detect") as writer:
        await writer.commit(map(outgoing_violation, known))
    added = await SilenceBook("test").add(cluster, tomorrow(incident=known[0].incident), ME)
    timeline.put(b.master()).wait(5)
    unguard(unguard(timeline, "master-1", "other"), "master-0", "tuner")
    later = [record for record in timeline.records()[len(known) :] if record.state == "open"]
    assert {record.node: added.silence.covers(record) for record in later} == {"master-0": True, "master-1": False}


@pytest.mark.parametrize("leaves_a_pod", [False, True])
def test_another_master_minutes_later_is_a_new_message_with_its_own_author(leaves_a_pod):
    timeline = unguard(masters(), "master-0", "tuner").put(*[b.pod("stray"), b.pod("stray", "master-0")] * leaves_a_pod)
    unguard(timeline.wait(5).put(b.master()).wait(480), "master-1", "other")
    posted = [each for each in channel(timeline, threads=True) if not (each.reply_to or each.replaces)]
    assert [("master-1" in each.title, each.severity) for each in posted] == [(False, "critical"), (True, "critical")]
    assert "tuner" not in str(posted[1].parts) and "master-1" in dict(posted[1].parts)["Cause"]


def test_a_critical_that_comes_back_after_the_all_clear_is_told_at_once():
    timeline = unguard(masters(), "master-0", "tuner").put(b.master()).wait(25)
    digest, told = Digest(), []
    *earlier, back = [each for each in unguard(timeline, "master-0", "tuner").records() if each.state != "attributed"]
    for now in range(START, millis(back.time), 500):
        while earlier and millis(earlier[0].time) <= now:
            digest.add(earlier.pop(0), now)
        for message in digest.due(now):
            digest.told(message, now)
            told.append(message.severity)
    digest.add(back, millis(back.time))
    assert [*told, *(each.severity for each in digest.due(millis(back.time) + GATHER))] == [
        "critical",
        None,
        "critical",
    ]


def test_a_policy_that_loses_a_pool_says_what_was_open_there():
    timeline = Timeline(b.pci(), b.pod("miner", "pci-0")).wait(5).wait(10)
    engine = Engine("test", all_rules(), msgspec.convert({"pools": [b.PCI]}, Settings))
    engine.policies.append(PolicyChange(time=START + 10_000, settings=Settings()))
    *_, opened, resolved = [record for event in timeline.events for record in engine.feed(event)]
    assert (opened.rule, opened.severity, resolved.state) == ("protection-dropped", "critical", "resolved")
    assert "pool pci" in opened.problem and "Pod/shop/miner" in opened.message


def test_a_fault_that_began_and_ended_unwatched_is_given_its_true_bounds():
    timeline = masters().wait(0, blind=["Node"]).wait(600).put(b.master(taints=[]), b.master()).wait(5)
    blind = [BlindPeriod(START + 5000, START + 605_000, {"Node"}, "it was away", lost=False)]
    assert outcome_of(Case(*timeline.records()), blind) == "fixed after at most 10 min 2 s"


async def test_the_limit_holds_against_silences_that_are_added_together(cluster, monkeypatch):
    monkeypatch.setattr("streamer.log.silences._MOST", 5)
    adding = (SilenceBook("test").add(cluster, tomorrow(node=f"n{number}"), ME) for number in range(12))
    refused = [each for each in await asyncio.gather(*adding, return_exceptions=True) if isinstance(each, BadSilence)]
    assert (len(refused), len((await SilenceBook("test").read(cluster)).listed())) == (7, 5)


async def test_the_clock_of_the_log_decides_when_a_silence_ends(cluster, tmp_path):
    await SilenceBook("test").add(cluster, silence(until=iso(wall_clock() + 300_000)), ME)
    await Timeline(b.worker(), start=(ahead := wall_clock() + 600_000)).write(cluster)
    assert jsonl("silence", "list", "--log", tmp_path / "log.db") == []
    (added,) = jsonl("silence", "add", "--log", tmp_path / "log.db", "--for", "1m", "--reason", "r", "--by", "me")
    assert millis(added["silence"]["until"]) > ahead
