"""Never a wrong name: each version of an object is matched to the write that made it."""

import json
import random

from streamer.engine.history import authorship
from streamer.model.events import Change, Sighting, Started, Tick, Write
from streamer.model.times import millis
from streamer.sources.versions import Versions
from tests import builders as b
from tests.lab.processes import jsonl
from tests.timeline import Timeline, trimmed

OPEN = b.master(taints=[])


def cluster():
    timeline = Timeline(b.master(), b.master("master-1"), b.worker()).wait(100)
    return timeline.add(Tick, complete={"Node": timeline.now - 1000})


def bystander(timeline, part="object"):
    """A version that changed nothing about placement."""
    return timeline.add(Tick, sightings=(Sighting(timeline.now, "Node", "", "master-0", "", part),))


def written(timeline, user, at, **more):
    fields = {"kind": "Node", "namespace": "", "name": "master-0", "verb": "update", "lateness": 1000}
    return timeline.add(Write, user=user, received=at, completed=at + 10, **fields | more)


def names(timeline):
    """The user and the candidates that each record of an attribution gives."""
    records = [record for record in timeline.wait(60).records() if record.state != "resolved"]
    return [(record.cause.actor, record.cause.candidates) for record in records if record.cause.author]


def test_a_stalled_watcher_does_not_blame_the_later_writer():
    timeline = cluster()
    written(timeline, "a", timeline.now).wait(2.9)
    written(timeline, "b", timeline.now).wait(0.1)
    assert names(bystander(timeline.put(OPEN)))[-1] == ("a", ())


def test_a_label_that_the_kubelet_sets_is_not_put_down_to_a_bystander(write):
    timeline = cluster()
    bystander(written(timeline, "b", timeline.now - 5)).wait(0.5)
    written(timeline, "kubelet", timeline.now - 5, to_status=True).put(b.master(labels={"disk": "ssd"}))
    (change,) = jsonl("changes", write("log", timeline.wait(60).export()))
    assert change["actor"] == "kubelet"


def test_an_event_that_comes_late_corrects_the_name_everywhere(write):
    timeline = cluster()
    made = timeline.now
    written(timeline.put(OPEN), "b", made - 10).wait(15)
    told = names(written(timeline, "a", made - 12))
    assert told[0] == ("b", ()) and told[-1] == (None, ("a", "b"))
    (change,) = jsonl("changes", write("log", timeline.export()))
    assert change["candidates"] == ["a", "b"]


def test_a_server_whose_clock_is_ahead_gives_no_wrong_name(write):
    timeline, chance, truth = cluster(), random.Random(22), []
    for number in range(200):
        order = chance.sample(["label", "annotation"], 2)
        for user, what in zip(chance.sample("abc", 2), order, strict=True):
            written(timeline.wait(chance.uniform(0.02, 0.4)), user, timeline.now - 5 + chance.choice([0, 300]))
            if what == "label":
                timeline.put(b.master(labels={"round": str(number)}))
                truth.append(user)
            else:
                bystander(timeline)
        timeline.wait(5).add(Tick, complete={"Node": timeline.now - 1000})
    changes = jsonl("changes", write("log", timeline.wait(60).export()))
    for change, author in zip(changes, truth, strict=True):
        assert change["actor"] == author or (change["actor"] is None and author in change["candidates"])


def test_a_write_that_is_matched_already_is_no_candidate_for_a_change_in_a_gap():
    timeline = cluster()
    written(timeline, "earlier", timeline.now - 5).put(b.master(labels={"disk": "ssd"})).wait(0.5)
    timeline.now += 8000
    written(timeline.add(Started, run="r", cluster_uid="u"), "a", timeline.now - 4000)
    timeline.add(Change, verb="update", object=trimmed(b.master(taints=[], labels={"disk": "ssd"})))
    assert names(timeline.wait(1))[-1] == (None, ("a",))


def test_taking_the_guard_off_a_node_that_was_born_with_it_undoes_nothing(write):
    timeline = cluster().put(b.master("new")).wait(100).put(b.master("new", [])).wait(9)
    (opened,) = timeline.records()
    assert millis(opened.since) == timeline.now - 9000
    assert "undid" not in str(jsonl("explain", write("log", timeline.export()), opened.id))


def test_one_client_at_the_status_and_at_the_node_itself_is_told_apart(write):
    versions = Versions()

    def version(time, **labels):
        entries = [
            {"manager": "kubectl", "time": "10:00"},
            {"manager": "kubectl", "subresource": "status", "time": time},
        ]
        return b.master(labels=labels, managedFields=entries)

    versions.listed("Node", ("", "master-0"), json.dumps(version("10:00")).encode())
    changed = version("10:05", disk="ssd")
    made = versions.watched("Node", ("", "master-0"), json.dumps({"object": changed}).encode())
    timeline = cluster()
    written(timeline, "bystander", timeline.now - 5, manager="kubectl")
    written(timeline, "author", timeline.now - 5, manager="kubectl", to_status=True)
    timeline.add(Change, verb="update", object=trimmed(changed), manager=made.manager)
    (change,) = jsonl("changes", write("log", timeline.wait(60).export()))
    assert change["actor"] == "author"


def test_a_flood_of_late_writes_is_matched_together(monkeypatch):
    """Each match reads all the writes to the object, so one for each write would stall the process."""
    matches = []
    match = authorship.match
    monkeypatch.setattr(authorship, "match", lambda *given: matches.append(1) or match(*given))
    timeline = cluster()
    made = timeline.now
    written(timeline.put(OPEN).wait(600), "a", made - 10)
    for number in range(500):
        written(timeline.wait(0.001), "b", made + 5000 + 1000 * number)
    assert names(timeline)[-1] == ("a", ())
    assert len(matches) <= 3
