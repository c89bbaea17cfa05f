"""An incident is told by what is still open, wherever it is told."""

import copy
from contextlib import closing

import pytest
from msgspec.structs import replace

from streamer.delivery.digest import Digest
from streamer.delivery.dispatchers import Chat
from streamer.delivery.paging import Paging
from streamer.log.packed import Packed
from streamer.model.silences import Silence
from streamer.model.times import millis
from streamer.model.violations import track_open
from streamer.query.live.index import Index
from streamer.sinks.api import NO_LINKS, Item
from tests import builders as b
from tests.timeline import START, Timeline
from tests.unit.delivery.test_chat import channel


def one_of_two_is_mended():
    web = b.workload("Deployment", "web", replicas=40)
    timeline = Timeline(b.master(), b.master("master-1"), b.worker(), web).wait(5)
    timeline.put(b.master(taints=[]), b.master("master-1", [])).wait(1)
    for number in range(40):
        timeline.put(b.replica(web, f"web-{number}"), b.replica(web, f"web-{number}", "master-0"))
    return timeline.wait(10).put(b.master()).wait(5)


def assert_guards_the_other_first(lines):
    commands = [line for line in lines if line.startswith("kubectl")]
    assert "taint node master-1" in commands[0] and not any("taint node master-0" in line for line in commands)


def test_chat_turns_to_the_master_that_is_still_unguarded():
    _, edited, reply = channel(one_of_two_is_mended(), threads=True)
    for message in (edited, reply):
        assert "master-1" in message.title
        assert_guards_the_other_first(message.fix.splitlines())


def test_every_page_guards_it_before_any_pod_is_moved_and_lists_its_change_first():
    records = one_of_two_is_mended().records()
    with closing(Index()) as index:
        index.add(records)
        second_page = index.incident(records[0].incident, 10, skip=10)
        assert_guards_the_other_first(second_page.fix())
        assert_guards_the_other_first(second_page.fix(second_page.cases[:1]))


def test_an_incident_that_reopens_lists_the_change_that_is_not_mended_first():
    timeline = Timeline(b.master(), b.worker())
    for _ in range(4):
        timeline.wait(5).put(b.master(taints=[])).wait(5).put(b.master())
    records = timeline.wait(5).put(b.master(taints=[])).wait(5).records()
    with closing(Index()) as index:
        index.add(records)
        assert index.causes(records[0].incident, 3)[0][0] == records[-1].cause
        assert index.incident(records[0].incident, 10).causes[0] == records[-1].cause


def test_a_pool_that_is_mended_one_line_at_a_time_leaves_nothing_open():
    agent = b.daemonset()
    pod = b.daemon_pod(agent, "pci-0")
    timeline = (
        Timeline(b.pci(), agent).wait(5).put(b.pci(taints=[])).wait(1).put(b.daemon_pod(agent, "pci-0", False), pod)
    )
    timeline.wait(30).put(b.pci()).wait(30).delete(pod).wait(300)
    states = [record.state for record in timeline.records(pools=[b.PCI])]
    assert states.count("open") == states.count("resolved") == 2


def sent_by(dispatcher, timeline, meanwhile=lambda *_: None, **settings):
    """What a dispatcher gives, second by second, if it is told what is open whenever it asks."""
    records, still_open, sent = timeline.records(**settings), Packed(), []
    for now in range(START, timeline.now + 900_000, 1000):
        while records and millis(records[0].time) <= now:
            track_open(still_open, records[:1])
            dispatcher.take([Item.of(records.pop(0))], now)
        if dispatcher.needs_samples(now):
            dispatcher.take_samples(still_open)
        dispatcher = meanwhile(dispatcher, still_open, (now - START) // 1000) or dispatcher
        for each in dispatcher.due(now):
            dispatcher.sent(each, now)
            sent.append(each)
    return sent


def test_a_pager_turns_to_the_master_that_is_still_unguarded():
    first, *_, last = sent_by(Paging({}, {}), one_of_two_is_mended())
    assert first.lead.remedy.count("kubectl taint node") == 2
    assert (last.id, last.lead.node) == (first.id, "master-1")
    assert_guards_the_other_first(last.lead.remedy.splitlines())


def test_the_fix_of_a_pod_alone_guards_both_masters_before_it_moves_the_pod():
    remedy = next(each.remedy for each in one_of_two_is_mended().records() if each.rule == "pod-on-master")
    assert [line.split()[1] for line in remedy.splitlines()[:2]] == ["taint", "taint"] and "master-1" in remedy


@pytest.mark.parametrize("audience", ["chat", "pager"])
def test_the_last_node_of_many_is_named_once_the_others_are_mended(audience):
    names = [f"pci-{number:02}" for number in range(30)]
    timeline = Timeline(b.worker(), *map(b.pci, names)).wait(5).put(*(b.pci(name, taints=[]) for name in names))
    timeline.wait(100).put(*map(b.pci, names[:-1])).wait(5)
    if audience == "chat":
        fix = sent_by(Chat(Digest(), NO_LINKS), timeline, pools=[b.PCI])[-1].fix
    else:
        fix = sent_by(Paging({}, {}), timeline, pools=[b.PCI])[-1].lead.remedy
    assert [line.split()[3] for line in fix.splitlines()] == names[-1:]


def test_chat_turns_to_the_pods_that_are_left_and_does_not_guard_their_master_again():
    pods = [b.pod(f"p{number:02}", "master-0") for number in range(20)]
    timeline = Timeline(b.master(), b.worker()).wait(5).put(b.master(taints=[])).wait(1)
    for pod in pods:
        timeline.put(b.pod(pod["metadata"]["name"]), pod)
    timeline.wait(100).put(b.master())
    for pod in pods[:-1]:
        timeline.delete(pod)
    fix = sent_by(Chat(Digest(), NO_LINKS), timeline.wait(5))[-1].fix
    assert "delete pod p19" in fix and "taint" not in fix


def two_unguarded():
    timeline = Timeline(b.master(), b.master("master-1"), b.worker()).wait(5)
    return timeline.put(b.master(taints=[]), b.master("master-1", [])).wait(100)


def nodes_paged(timeline, meanwhile, pager=None):
    return [page.lead.node for page in sent_by(pager or Paging({}, {}), timeline, meanwhile)]


def test_an_update_waits_for_the_end_of_a_silence():
    def silenced_for_a_while(pager, still_open, second):
        pager.silences = [Silence(rule="master-*", until="2099-01-01T00:00:00Z", reason="r")] * (60 <= second < 600)
        if second == 600:
            pager.recall(copy.deepcopy(still_open), still_open.values(), START + 600_000)

    assert nodes_paged(two_unguarded().put(b.master()), silenced_for_a_while) == ["master-0", "master-1"]


def test_an_update_outlasts_a_restart():
    stored = {}, {}

    def restart(_, still_open, second):
        if second == 110:
            pager = Paging(*stored)
            pager.recall(copy.deepcopy(still_open), (), START + 110_000)
            return pager

    assert nodes_paged(two_unguarded().put(b.master()), restart, Paging(*stored)) == ["master-0", "master-1"]


def test_a_page_that_has_waited_tells_of_what_is_open_by_then():
    pager = Paging({}, {})
    pager.take(list(map(Item.of, two_unguarded().put(b.master()).records())), START)
    (page,) = pager.due(START)
    assert page.lead.node == "master-1" and "master-0" not in page.lead.remedy


def test_a_silenced_node_that_flaps_updates_no_alert():
    def silence(pager, *_):
        pager.silences = [Silence(node="master-1", until="2099-01-01T00:00:00Z", reason="r")]

    timeline = two_unguarded()
    for _ in range(3):
        timeline.put(b.master("master-1")).wait(30).put(b.master("master-1", [])).wait(30)
    assert nodes_paged(timeline, silence) == ["master-0"]


def test_an_alert_that_has_become_a_warning_pages_again_for_a_critical():
    critical, _ = two_unguarded().records()
    warning = replace(critical, id="w", severity="warning")
    pager, severities = Paging({}, {}), []
    for minute, record in enumerate(
        [critical, warning, replace(critical, state="resolved"), replace(critical, id="again")]
    ):
        pager.take([Item.of(record)], minute * 60_000)
        severities += [page.lead.severity for page in pager.due(minute * 60_000 + 30_000)]
    assert severities[-2:] == ["warning", "critical"]
