"""Builds an events log by hand, as a watcher would write it."""

from pathlib import Path

import msgspec

import streamer
from streamer.engine.core import Engine
from streamer.formats import events
from streamer.formats.exports import END
from streamer.log.records import outgoing_event
from streamer.model.events import Change, KeyframeEnd, KeyframeStart, Listed, Tick, Write
from streamer.model.kinds import KINDS
from streamer.model.objects import FIELDS
from streamer.model.settings import Settings
from streamer.model.times import millis
from streamer.rules import all_rules
from streamer.sources.kube.recorder import PART
from streamer.sources.trim import DECODERS

CAPTURE, AUDIT = (Path(streamer.__file__).parent / "demo" / name for name in ("capture.jsonl.gz", "audit.log.gz"))
START = millis("2026-06-01T10:00:00Z")


def trimmed(raw):
    return DECODERS[raw["kind"]].decode(msgspec.json.encode(raw)).trim()


class Timeline:
    def __init__(self, *objects, start=START):
        self.now, self.events, self.objects = start, [], {}
        for obj in map(trimmed, objects):
            self.objects[obj.kind, obj.namespace, obj.name] = obj
        self.keyframe()

    def add(self, record, **fields):
        self.events.append(record(time=self.now, **fields))
        return self

    def keyframe(self):
        self.add(KeyframeStart, kinds=KINDS, full=True, fields=FIELDS)
        objects = list(self.objects.values())
        for start in range(0, max(len(objects), 1), PART):
            self.add(Listed, objects=objects[start : start + PART])
        return self.add(KeyframeEnd, kinds=KINDS, full=True)

    def wait(self, seconds, blind=()):
        self.now += round(seconds * 1000)
        return self.add(Tick, blind=dict.fromkeys(blind, "it is down"))

    def put(self, *raws):
        return self.put_trimmed(*map(trimmed, raws))

    def put_trimmed(self, *objects):
        for obj in objects:
            key = (obj.kind, obj.namespace, obj.name)
            self.add(Change, verb="update" if key in self.objects else "create", object=obj)
            self.objects[key] = obj
        return self

    def delete(self, raw):
        return self.remove(trimmed(raw))

    def remove(self, obj):
        return self.add(Change, verb="delete", object=self.objects.pop((obj.kind, obj.namespace, obj.name)))

    def audit(self, user, name, *, ago=0.02, kind="Node", verb="update", namespace=""):
        moment = self.now - round(ago * 1000)
        fields = {"received": moment, "completed": moment + 10, "lateness": 1000}
        return self.add(Write, kind=kind, namespace=namespace, name=name, verb=verb, user=user, **fields)

    def records(self, cluster="test", **settings):
        engine = Engine(cluster, all_rules(), msgspec.convert(settings, Settings))
        records = [record for event in self.events for record in engine.feed(event)]
        for _, error in engine.take_failures():
            raise error
        return records

    def told(self, **settings):
        """(seconds from the start, state, rule, subject's name) of each record."""
        return [((millis(r.time) - START) / 1000, r.state, r.rule, r.subject.name) for r in self.records(**settings)]

    def export(self):
        """As a SOURCE."""
        header = b'{"format":"streamer-export","schema":1,"cluster":"test","since":null,"until":null}'
        return b"\n".join([header, *map(events.encode, self.events), END + b"}", b""])

    async def write(self, cluster, start=0, end=None):
        await cluster.prepare()
        async with cluster.writer("watch") as writer:
            return await writer.commit([record for event in self.events[start:end] for record in outgoing_event(event)])
