"""Checks an installation, and says how to mend whatever fails. It fences nobody and creates nothing."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from streamer.analysis import idle_policy
from streamer.clock import wall_clock
from streamer.config import Config
from streamer.delivery import retry
from streamer.engine.scan import scan, state_of
from streamer.log import is_kafka, open_log
from streamer.log.checkpoints import find_checkpoint
from streamer.log.protocol import LogUnavailable, Room, VolumeFull
from streamer.log.volume import is_full
from streamer.model.errors import StreamerError
from streamer.model.kinds import what_reading_adds
from streamer.model.text import count
from streamer.model.times import SECOND, duration, iso
from streamer.model.violations import Subject, Violation, stable_id
from streamer.query.live.status import Status, read_status
from streamer.rules import all_rules
from streamer.runtime.audit_diagnosis import examine_audit, examine_matches
from streamer.runtime.diagnosis import Diagnosis
from streamer.runtime.own_alarms import is_cut_short, room_in_words
from streamer.runtime.roles import Where, cluster_name
from streamer.sinks import open_sinks
from streamer.sinks.api import Item, Page, SendResult, Sink
from streamer.sinks.chat import Message
from streamer.sources.kube.live import read_cluster
from streamer.sources.kube.server import ApiServer


async def _cluster(server: ApiServer) -> list[Diagnosis]:
    try:
        await server.preflight()
    except StreamerError as error:
        return [Diagnosis("cluster", "failed", str(error))]
    skew = abs(server.skew.millis)
    clock = Diagnosis("clock", "ok", "This machine and the API server agree to within a second or two.")
    if skew > 2 * SECOND:
        clock = Diagnosis(
            "clock", "failed", f"This machine and the API server differ by {duration(skew)}. Run NTP on both."
        )
    if server.forbidden:
        advice = (
            f"RBAC forbids {what_reading_adds(server.forbidden)}. Grant get, list and watch on them, as the chart does."
        )
        needed = Diagnosis(
            "cluster", "ok", f"{server.host} lets this account list and watch every kind that is needed."
        )
        return [needed, Diagnosis("optional kinds", "note", advice), clock]
    return [Diagnosis("cluster", "ok", f"{server.host} lets this account list and watch every kind."), clock]


async def _policy(server: ApiServer, where: Where, config: Config) -> list[Diagnosis]:
    settings = config.judging(name := where.name(server.context))
    dropped = [Diagnosis("policy", "note", note) for note in config.dropped(name)]
    if not (settings.pools or settings.required_daemonsets or settings.exceptions):
        return dropped
    try:
        snapshot = await read_cluster(server, lambda _: None)
    except StreamerError as error:
        return [*dropped, Diagnosis("policy", "failed", str(error))]
    state = state_of(snapshot, settings)
    now = wall_clock()
    used = scan(name, all_rules(), state, snapshot, now).excepted
    notes = [*idle_policy.matches_nothing(state), *idle_policy.exceptions(settings, used, now)]
    return [*dropped, *(Diagnosis("policy", "note", note) for note in notes)] or [
        Diagnosis("policy", "ok", "Every pool and every required DaemonSet has nodes.")
    ]


async def _log(where: Where, config: Config, context: str | None) -> list[Diagnosis]:
    if not is_kafka(where.log) and not Path(where.log).exists():
        folder = Path(where.log).absolute().parent
        if is_full(Path(where.log)):
            return [_full_volume(where)]
        if os.access(folder, os.W_OK):
            return [Diagnosis("log", "ok", f"{where.log} does not exist yet, and can be created.")]
        return [Diagnosis("log", "failed", f"Cannot write to {folder}. Create that folder, or give another --log.")]
    try:
        async with aclosing(await open_log(where.log, config.log, create=False)) as log:
            name = await cluster_name(log, where, context)
            held = await log.clusters()
            cluster = log.cluster(name)
            found = [Diagnosis("log", "note", f"{where.log} can be reached, and holds no cluster named {name} yet.")]
            if name in held:
                status = await read_status(cluster, await find_checkpoint(cluster))
                found = [_roles(status, config.unwatched_seconds), *_deliveries(status)]
                found += await examine_matches(cluster)
            if room := await cluster.room():
                found.append(_disk(where, room))
            flaws = await log.flaws([name] if name in held else [] if where.cluster else held)
    except VolumeFull:
        return [_full_volume(where)]
    except (StreamerError, LogUnavailable) as error:
        return [Diagnosis("log", "failed", str(error))]
    return found + [Diagnosis("log", "failed" if flaw.loses_data else "note", flaw.text) for flaw in flaws]


def _full_volume(where: Where) -> Diagnosis:
    return Diagnosis(
        "disk", "failed", f"The volume of {where.log} is full, so nothing is recorded. Free or enlarge it."
    )


def _disk(where: Where, room: Room) -> Diagnosis:
    if is_full(Path(where.log)):
        return _full_volume(where)
    text = f"The log {room_in_words(room)}."
    if is_cut_short(room, wall_clock()) or room.used > room.limit:
        return Diagnosis(
            "disk", "found", f"{text} It keeps only what came after {iso(room.oldest)}. Give it more room."
        )
    return Diagnosis("disk", "ok", text)


def _deliveries(status: Status) -> list[Diagnosis]:
    return [
        Diagnosis(f"sink {sink.name}", "found", f"It is {sink.state}, and its records wait in the log: {sink.problem}")
        for sink in status.sinks
        if sink.state != "ok"
    ]


def _roles(status: Status, patience: float) -> Diagnosis:
    name = status.cluster
    if not status.watched(patience):
        text = f"The log of {name} can be read, but no watcher is writing to it. Start `streamer run`."
        return Diagnosis("log", "note", text)
    if status.blind:
        text = f"The watcher of {name} is blind: {status.blind}. Mend its credentials or its network."
        return Diagnosis("log", "failed", text)
    if not status.judged(patience):
        text = f"No detector has judged {name} since {status.unjudged_since}. Start `streamer detect`, or read its log."
        return Diagnosis("log", "failed", text)
    return Diagnosis("log", "ok", f"The log of {name} is being written, and has {count(status.gap_count, 'gap')}.")


async def _sink(sink: Sink[Any], cluster: str, send: bool) -> Diagnosis:
    check = f"sink {sink.settings.name}"
    if not send:
        return Diagnosis(check, "note", "Its configuration is valid. Add --send-test to try it.")
    now = wall_clock()
    text = "This is a test from `streamer doctor`. Nothing is wrong."
    test = Violation(
        id=stable_id("test", now),
        incident=stable_id("test incident", now),
        rule="streamer-test",
        severity="info",
        cluster=cluster,
        time=iso(now),
        since=iso(now),
        opened=iso(now),
        subject=Subject("Cluster", None, cluster),
        node=None,
        problem="A test",
        message=text,
        remedy="",
        cause=None,
    )
    if sink.audience == "pager":
        test = replace(test, state="resolved", reason="fixed")  # lingers long enough to notify, then ends by itself
    what = Message("info", f"{cluster}: a test", [("", text)]) if sink.audience == "chat" else Item.of(test)
    for each in [Page(test.id, test), Page(test.id, None)] if sink.audience == "incident pager" else [what]:
        outcome = await retry.attempt(sink, [each])
        if outcome.reason:
            break
    if outcome.verdict is SendResult.ACCEPTED and not outcome.reason:
        return Diagnosis(check, "ok", "It accepted a test record.")
    advice = {
        SendResult.ACCEPTED: "The other peers took it.",
        SendResult.RETRY: "Check that it is up, and its address, tls.ca_file and proxy.",
        SendResult.PAUSE: "Check its credential and its address.",
    }.get(outcome.verdict, "Check that the address is that of the right kind of receiver.")
    return Diagnosis(check, "failed", f"{outcome.reason}. {advice}")


async def examine(where: Where, config: Config, send_test: bool) -> AsyncIterator[Diagnosis]:
    server = ApiServer(where.kubeconfig, where.context)
    found = await _cluster(server)
    found += await _policy(server, where, config) if found[0].result == "ok" else []
    for diagnosis in [*found, *await _log(where, config, server.context), *await examine_audit(config.audit)]:
        yield diagnosis
    async with open_sinks(config.sinks, config.links(where.log)) as sinks:
        for sink in sinks:
            yield await _sink(sink, where.name(server.context), send_test)
