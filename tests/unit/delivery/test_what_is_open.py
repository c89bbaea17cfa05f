"""An incident is told by what is still open, wherever it is told."""

from contextlib import closing

from streamer.query.live.index import Index
from tests import builders as b
from tests.timeline import Timeline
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
