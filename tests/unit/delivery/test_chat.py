"""What chat hears, and when."""

from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from streamer.delivery.digest import GATHER, Digest
from streamer.delivery.dispatchers import Chat
from streamer.model.silences import Silence
from streamer.model.times import millis
from streamer.sinks.api import NO_LINKS, Item
from tests import builders as b
from tests.timeline import START, Timeline

M, OPEN = b.master(), b.master(taints=[])


def channel(timeline, threads=False, **settings):
    """Every message, with the digest stored and read back each second."""
    records, digest, posted = timeline.records(**settings), Digest(), []
    for now in range(START, timeline.now + 900_000, 1000):
        while records and millis(records[0].time) <= now:
            digest.add(records.pop(0), now)
        for message in digest.due(now):
            message.thread = f"C1 {len(posted)}" * threads
            digest.told(message, now)
            posted.append(message)
        digest = msgspec.json.decode(msgspec.json.encode(digest), type=Digest)
    assert len(msgspec.json.encode(digest)) < 800_000
    return posted


def incident():
    timeline = Timeline(M, b.worker()).wait(5).put(OPEN)
    pods = [b.pod(f"p{n}", "master-0") for n in range(100)]
    for n, pod in enumerate(pods):
        timeline.wait(6 * (n == 50)).put(b.pod(f"p{n}"), pod)
    timeline.audit("tuner", "master-0", ago=6.02).wait(300).put(M)
    for pod in pods:
        timeline.delete(pod)
    return timeline


def test_one_cause_is_one_message_then_a_digest_then_the_all_clear():
    first, later, over = channel(incident())
    parts = dict(first.parts)
    assert (
        "lost its guard" in first.title and "removed from master-0" in parts["Cause"] and "45 more" in parts["It hit"]
    )
    assert first.fix.startswith("kubectl taint node master-0") and first.severity == "critical"
    assert "also hit" in later.parts[0][1] and "made by tuner" in later.parts[0][1]
    assert (over.severity, over.parts) == (None, [("", "All resolved.")])


def test_a_bot_replies_in_the_thread_and_updates_its_first_message():
    first, *rest = channel(incident(), threads=True)
    assert all(first.thread in (message.reply_to, message.replaces) for message in rest)
    assert "resolved" in [message for message in rest if message.replaces][-1].title


def test_a_blip_is_an_alarm_although_it_is_over():
    (message,) = channel(Timeline(M, b.worker()).wait(5).put(OPEN).wait(0.2).put(M).wait(5))
    assert message.severity == "critical" and dict(message.parts)["Now"] == "All resolved."


def test_an_hour_of_flapping_is_a_dozen_messages_and_a_later_loss_is_news_again():
    timeline = Timeline(M, b.worker())
    for _ in range(360):
        timeline.wait(5).put(OPEN).wait(5).put(M)
    *flapping, again = channel(timeline.wait(4000).put(OPEN).wait(5))
    assert len(flapping) <= 12 and "360 times" in flapping[-1].parts[0][1] and again.fix and "update" not in again.title


def test_a_first_start_with_many_old_faults_is_one_message():
    old = [b.daemonset(f"d{n}") for n in range(150)]
    (message,) = channel(Timeline(b.worker(), b.worker("worker-1"), *old).wait(70))
    assert "300 violations" in message.title


def test_old_faults_of_one_rule_on_many_nodes_are_one_incident():
    old = [obj for n in range(150) for obj in (b.master(f"m{n}", []), b.pod(f"p{n}", f"m{n}"))]
    messages = channel(Timeline(b.scheduler(), *old).wait(5))
    assert [dict(message.parts)["Now"] for message in messages] == ["150 of 150 violations still open."] * 2


def crowded_digest(lost, incidents=60):
    digest = Digest()
    for n in range(incidents):
        digest.add(replace(lost, id=f"other {n}", incident=f"other {n}", severity="warning"), START)
    return digest


def tell_all(digest):
    for message in digest.due(START, everything=True):
        digest.told(message, START)


@pytest.mark.parametrize("first_to_resolve", [0, 1])
def test_an_incident_that_found_no_room_at_first_is_not_resolved_while_any_of_it_is_open(first_to_resolve):
    (lost,) = Timeline(M, b.worker()).wait(5).put(OPEN).wait(5).records()
    digest, both = crowded_digest(lost), [replace(lost, id=name, severity="warning") for name in "ab"]
    digest.add(both[0], START)
    assert lost.incident not in digest.incidents
    digest.add(replace(lost, id="other 0", incident="other 0", severity="warning", state="resolved"), START)
    digest.add(replace(lost, id="other 1", incident="other 1", severity="warning", state="resolved"), START)
    tell_all(digest)
    digest.add(both[1], START)
    digest.add(replace(both[first_to_resolve], state="resolved"), START)
    assert digest.incidents[lost.incident].status() == "1 of 2 violations still open."
    digest.add(replace(both[1 - first_to_resolve], state="resolved"), START)
    assert digest.incidents[lost.incident].status() == "All resolved."
    assert sum(incident.still_open for incident in digest.incidents.values()) == 58


def test_a_digest_that_does_not_say_which_incidents_it_folded_learns_that_from_what_is_open():
    (lost,) = Timeline(M, b.worker()).wait(5).put(OPEN).wait(5).records()
    digest = crowded_digest(lost, 62)
    folded, digest.folded = digest.folded, {}  # as 7f4b589 stored it
    assert Chat(digest, NO_LINKS).needs_recall
    digest.recount(
        [replace(lost, id=f"other {n}", incident=f"other {n}", severity="warning") for n in range(62)], (), 0
    )
    assert digest.folded == folded and not digest.has_lost_track


def test_a_stream_of_different_causes_is_rationed_and_none_is_dropped():
    timeline = Timeline(b.scheduler(), *(b.master(f"m{n}", [f"{b.MASTER}={n}:NoSchedule"]) for n in range(60)))
    for n in range(60):
        timeline.wait(5).put(b.master(f"m{n}", []))
    messages = channel(timeline.wait(5))
    assert len(messages) < 20 and len({key for message in messages for key in message.incidents}) == 60


def test_a_second_blip_is_an_alarm_too():
    timeline = Timeline(M, b.worker())
    for _ in range(2):
        timeline.wait(600).put(OPEN).wait(0.2).put(M)
    _, second = channel(timeline.wait(5))
    assert second.severity == "critical" and "It has happened 2 times" in dict(second.parts)["Now"]


def test_nodes_that_join_with_the_same_fault_are_one_incident():
    timeline = Timeline(M, b.namespace(), b.daemonset(priorityClassName="system-node-critical"))
    for n in range(20):
        timeline.wait(60).put(b.worker(f"gpu-{n}", taints=["gpu:NoSchedule"]))
    assert len({key for message in channel(timeline.wait(5)) for key in message.incidents}) == 1


def test_lesser_problems_never_crowd_out_a_critical_one():
    (lost,), digest = Timeline(M, b.worker()).wait(5).put(OPEN).wait(5).records(), Digest()
    for n in range(200):
        digest.add(
            replace(lost, id=str(n), incident=str(n), severity="warning", problem=f"lesser {n}", cause=None), START
        )
    for message in digest.due(START, everything=True):
        digest.told(message, START)
    digest.add(lost, START)
    (message,) = digest.due(START + GATHER)
    assert "lost its guard" in message.title


def test_a_worse_violation_does_not_wait_for_the_next_digest():
    (lost,), digest = Timeline(M, b.worker()).wait(5).put(OPEN).wait(5).records(), Digest()
    digest.add(replace(lost, id="lesser", severity="info"), START)
    digest.told(digest.due(START + GATHER)[0], START + GATHER)
    digest.add(lost, START + GATHER)
    assert [message.severity for message in digest.due(START + 2 * GATHER)] == ["critical"]


@pytest.mark.parametrize("resolved_under_it", [False, True])
def test_what_was_announced_before_a_silence_is_counted_once_and_gets_its_all_clear(resolved_under_it):
    opened, resolved = Timeline(M, b.worker()).wait(5).put(OPEN).wait(5).put(M).records()
    chat, silence, times = Chat(Digest(), NO_LINKS), Silence(reason="agreed", until="2030-01-01"), count(START, 600_000)

    def heard(*records):
        chat.take(list(map(Item.of, records)), next(times))
        messages = chat.due(now := next(times))
        for message in messages:
            chat.sent(message, now)
        return [message.parts[-1][1] for message in messages]

    assert heard(opened) == ["1 of 1 violation still open."]
    chat.silences = [silence]
    assert heard(*[resolved] * resolved_under_it) == []
    chat.silences = []
    left = [] if resolved_under_it else [opened]
    chat.recall({each.id: each for each in left}, left, next(times))
    if not resolved_under_it:
        assert heard() == ["1 of 1 violation still open."]
    assert heard(*[resolved] * (not resolved_under_it)) == ["All resolved."]


def test_one_command_on_many_nodes_is_one_message_and_each_author_is_named():
    names = [f"master-{n}" for n in range(20)]
    timeline = Timeline(*map(b.master, names), b.worker()).wait(5).put(*(b.master(name, taints=[]) for name in names))
    first, *later = channel(timeline.audit("tuner", "master-0").audit("rival", "master-9").wait(5).wait(10))
    assert "20 of 20 violations" in str(first.parts) and "has happened" not in str(first.parts)
    assert len(later) <= 1 and all(author in str([first, *later]) for author in ("tuner", "rival"))
