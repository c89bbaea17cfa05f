"""The list-and-watch loop against injected faults that a real API server cannot be made to give on cue."""

import asyncio
import json
import ssl
from collections import deque

import pytest
import trustme
from aiohttp import web

from streamer.model.errors import StreamerError
from streamer.model.events import NOT_LISTED, Change, Gap, Tick
from streamer.sources.audit.events import AuditReader
from streamer.sources.audit.follow import follow_file
from streamer.sources.kube import crosscheck, watcher
from streamer.sources.kube.journal import Clock, Journal
from streamer.sources.kube.live import read_cluster
from streamer.sources.kube.recorder import Recorder
from streamer.sources.kube.server import ApiServer
from tests import builders as b


def event(type_, obj, version):
    return (
        json.dumps({"type": type_, "object": obj | {"metadata": obj["metadata"] | {"resourceVersion": version}}}) + "\n"
    )


def status(code, message=""):
    return (
        json.dumps(
            {"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": code, "message": message}}
        )
        + "\n"
    )


class Faulty:
    """Nodes follow a script, a step per request: a status, a body, or None to hang. Other kinds are empty and idle."""

    def __init__(self):
        self.lists, self.watches, self.asked, self.log, self.token = deque(), deque(), [], [], "first"
        self.discovery = False

    async def answer(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        if "openshift" in request.path and self.discovery:
            listing = {"resources": [{"name": "schedulers"}]} | page(b.scheduler())
            return web.Response() if "watch" in request.query else web.json_response(listing)
        if "openshift" in request.path:
            return web.Response(status=404)
        if request.path.endswith("kube-system") or request.query.get("limit") == "1":
            return web.json_response({"metadata": {"uid": "uid", "resourceVersion": "1000000"}})
        watching, script = "watch" in request.query, ()
        if request.path.endswith("nodes"):
            self.asked.append(dict(request.query))
            script = self.watches if watching else self.lists
        step = script.popleft() if script else None if watching else {"metadata": {"resourceVersion": "1"}, "items": []}
        if isinstance(step, int):
            return web.Response(
                status=step, text="<html>no</html>", headers={"Retry-After": "1"} if step == 429 else {}
            )
        if step is not None:
            return web.Response(text=step if watching else json.dumps(step))
        await web.StreamResponse().prepare(request)
        await asyncio.sleep(60)

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.02)

    def of(self, kind):
        return [record for record in self.log if isinstance(record, kind)]

    def resumed_from(self):
        return [query["resourceVersion"] for query in self.asked if "watch" in query]


def page(*nodes, version="10", more=""):
    return {"metadata": {"resourceVersion": version, "continue": more}, "items": list(nodes)}


def kubeconfig(cluster, user):
    return {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }


@pytest.fixture
async def server(write, monkeypatch):
    monkeypatch.setattr(crosscheck.CrossCheck, "request", lambda _: None)  # its lists would use up the script
    faulty, app = Faulty(), web.Application()
    app.router.add_get("/{path:.*}", faulty.answer)
    runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
    await runner.setup()
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    faulty.token_file = write("token", "first\n")
    cluster = {
        "server": f"https://127.0.0.1:{runner.addresses[0][1]}",
        "certificate-authority": str(write("ca.pem", authority.cert_pem.bytes().decode())),
    }
    access = kubeconfig(cluster, {"tokenFile": str(faulty.token_file)})
    faulty.journal = journal = Journal()
    faulty.kubeconfig, tasks = write("kubeconfig", access), []

    async def drain():
        while True:
            faulty.log += await journal.take()

    def start(draining=True):
        api = ApiServer(faulty.kubeconfig)
        recorder = Recorder(api, journal, "run", "uid", 10**9)
        recorder.start()
        tasks.extend(map(asyncio.create_task, [watcher.watch_cluster(api, recorder), *([drain()] if draining else [])]))

    faulty.start = start
    yield faulty
    for task in tasks:
        assert task.cancel(), task.exception()
    await asyncio.gather(*tasks, return_exceptions=True)
    await runner.cleanup()


async def test_pages_bookmarks_and_updates_that_change_nothing(server):
    server.lists += [page(b.master(), more="a"), page(more="b"), page(b.worker())]
    bookmark = event("BOOKMARK", {"kind": "Node", "metadata": {}}, "30")
    server.watches += [event("MODIFIED", b.worker(), "11") + event("MODIFIED", b.master(taints=[]), "12") + bookmark]
    server.start()
    await server.until(lambda: server.resumed_from() == ["10", "30"])
    assert [change.resource_version for change in server.of(Change)] == ["12"]
    assert len(server.journal.objects["Node"]) == 2 and not server.of(Gap)


@pytest.mark.parametrize("fault", [429, 502, 403, status(500), "<html>\n", '{"type": "MODIF'])
async def test_a_passing_fault_keeps_the_version_and_is_told_as_blindness(server, fault):
    server.lists += [page(b.master())]
    server.watches += [fault]
    server.start()
    await server.until(lambda: server.resumed_from() == ["10", "10"] and not server.of(Tick)[-1].blind)
    assert any(tick.blind.get("Node") not in (None, NOT_LISTED) for tick in server.of(Tick)) and not server.of(Gap)


@pytest.mark.parametrize(
    "fault", [410, status(410, "too old"), status(504, "Too large resource version: 10, current: 3")]
)
async def test_a_refused_version_gives_a_gap_a_relist_and_inferred_deletes(server, fault):
    # The first relist loses its continue token, and what its first page showed is gone by the second.
    server.lists += [
        page(b.master(), b.worker()),
        page(b.worker("brief"), more="a"),
        410,
        page(b.master(), version="50"),
    ]
    server.watches += [fault]
    server.start()
    await server.until(lambda: server.resumed_from() == ["10", "50"] and server.of(Change))
    assert [(c.object.name, c.verb, c.inferred) for c in server.of(Change)] == [
        ("brief", "delete", True),
        ("worker-0", "delete", True),
    ]
    assert {gap.kinds for gap in server.of(Gap)} == {("Node",)}


async def test_each_loss_of_history_is_mended_from_the_oldest_version_that_the_server_keeps(server, monkeypatch):
    monkeypatch.setattr(watcher, "_REFUSAL_WITHIN", 0)
    server.lists += [page(b.master(), version=version) for version in ("10", "20", "40")]
    server.watches += [
        status(410, "too old resource version: 10 (20)"),
        None,
        status(410, "too old resource version: 20 (40)"),
    ]
    monkeypatch.setattr(watcher, "WATCH_SECONDS", (-4, -4))  # the watch that hangs is given up after a second
    server.start()
    await server.until(lambda: server.resumed_from()[-1:] == ["40"])
    assert [query["resourceVersion"] for query in server.asked if "resourceVersionMatch" in query] == ["20", "40"]


async def test_a_watch_that_is_refused_inside_a_200_gives_no_sight(server):
    server.lists += [page(b.master()), page(b.master(), version="50")]
    server.watches += [status(500), status(500), status(500), status(410)]
    server.start()
    await server.until(lambda: server.of(Gap))
    (gap,) = server.of(Gap)
    ticks = [tick for tick in server.log[: server.log.index(gap)] if isinstance(tick, Tick)]
    lost = next(n for n, tick in enumerate(ticks) if "500" in tick.blind.get("Node", ""))
    assert all("Node" in tick.blind for tick in ticks[lost:]) and gap.since <= ticks[lost].time


async def test_a_kind_that_discovery_denies_is_blind_before_it_is_gone(server, monkeypatch):
    server.discovery = True
    server.start()
    await server.until(lambda: server.journal.objects["Scheduler"])
    server.discovery = False
    await server.until(lambda: any("no such kind" in tick.blind.get("Scheduler", "") for tick in server.of(Tick)))
    assert server.journal.objects["Scheduler"]
    monkeypatch.setattr(watcher, "UNSERVED_AFTER", 0)
    await server.until(lambda: not server.journal.objects["Scheduler"] and not server.of(Tick)[-1].blind)


async def test_a_busy_server_is_asked_again_for_the_same_page_and_an_expired_list_begins_anew(server):
    server.lists += [page(b.worker("gone"), more="x"), 410, page(b.master(), more="a"), 429, page(b.worker())]
    snapshot = await read_cluster(ApiServer(server.kubeconfig), print)
    assert [query.get("continue") for query in server.asked] == [None, "x", None, "a", "a"]
    assert [name for _, _, name in snapshot.objects] == ["master-0", "worker-0"]


async def test_the_password_of_a_proxy_stays_out_of_errors(write):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        cluster = {"server": f"https://{address}", "proxy-url": f"http://user:s3cr3t@{address}"}
        with pytest.raises(StreamerError, match="Bad Gateway") as refusal:
            await ApiServer(write("kubeconfig", kubeconfig(cluster, {"token": "t"}))).preflight()
    assert "s3cr3t" not in str(refusal.value)


async def test_a_hung_connection_is_given_up(server, monkeypatch):
    monkeypatch.setattr(watcher, "WATCH_SECONDS", (-4, -4))  # one second of silence
    server.start()
    await server.until(lambda: len(server.resumed_from()) > 1)
    assert any("did not answer in time" in tick.blind.get("Node", "") for tick in server.of(Tick))


async def test_an_expired_token_is_read_again(server):
    server.watches += [503]
    server.start()
    await server.until(server.resumed_from)
    server.token = "second"
    server.token_file.write_text("second\n")
    server.watches += [event("ADDED", b.worker(), "2")]
    await server.until(lambda: server.of(Change))


async def test_an_unreadable_object_is_a_gap_and_not_a_loop(server):
    server.watches += [event("ADDED", b.worker() | {"spec": {"taints": 7}}, "2")]
    server.start()
    await server.until(lambda: server.resumed_from() == ["1", "2"])
    assert "could not be read" in server.of(Gap)[0].reason


async def test_reading_pauses_while_the_log_takes_nothing(server):
    server.watches += ["".join(event("ADDED", b.worker(f"n{n}"), str(n + 2)) for n in range(40_000))]
    server.start(draining=False)
    await server.until(lambda: len(server.journal.objects["Node"]) >= 4000)
    await asyncio.sleep(1)
    assert len(server.journal.objects["Node"]) < 20_000


def test_the_clock_neither_goes_back_nor_jumps_and_catches_up():
    wall, steady = 1000.0, 0.0
    clock = Clock(0, lambda: wall, lambda: steady)
    for step in (-30, 30):
        wall += step
        for _ in range(400):
            before = clock.now()
            wall, steady = wall + 1, steady + 1
            assert 899 <= clock.now() - before <= 1101
        assert clock.now() == wall * 1000


async def test_a_followed_audit_file_loses_nothing_to_rotation_or_half_lines(tmp_path):
    def line(name):
        times = dict.fromkeys(("requestReceivedTimestamp", "stageTimestamp"), b.OLD)
        request = {"verb": "patch", "objectRef": {"resource": "nodes", "name": name}, "user": {"username": "u"}}
        return json.dumps({"stage": "ResponseComplete", "responseStatus": {"code": 200}} | request | times) + "\n"

    async def accept(writes):
        seen.extend(write.name for write in writes)

    seen, path = [], tmp_path / "audit.log"
    follower = asyncio.create_task(follow_file(path, AuditReader(), accept))
    with path.open("w", buffering=1) as old:
        old.write(line("a") + line("b")[:40])
        await Faulty().until(lambda: seen)
        path.rename(tmp_path / "audit-1.log")
        old.write(line("b")[40:])
        path.write_text(line("c") + line("d"))
    await Faulty().until(lambda: len(seen) == 4)
    path.write_text(line("e"))
    await Faulty().until(lambda: len(seen) == 5)
    follower.cancel()
    assert seen == list("abcde")
