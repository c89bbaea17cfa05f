"""No loss goes unsaid: of records to retention, of the log's disk, or of rows."""

import asyncio
import json
import resource
import sqlite3
import urllib.error
import urllib.request
from contextlib import aclosing, closing

import cramjam
import pytest

from streamer.clock import wall_clock
from streamer.log import open_log
from streamer.log.settings import KafkaSettings, LogSettings
from streamer.model.times import iso
from tests import builders as b
from tests.lab import envelopes, standins
from tests.lab.control_plane import token_of
from tests.lab.processes import free_port, jsonl, streamer, wait_for
from tests.timeline import Timeline
from tests.unit.web.test_live import store

RBAC = "rbac.authorization.k8s.io"


def test_a_sink_that_retention_has_overrun_hears_so_and_its_alert_ends(
    request, log_flags, prefix, write, start, cleanup
):
    pager, location = cleanup.enter_context(closing(standins.PagerDuty())), str(log_flags[1])
    sinks = [{"name": "pager", "type": "pagerduty", "url": pager.url, "routing_key": standins.TOKEN}]
    settings = {"sinks": sinks, "log": {"kafka": {"prefix": prefix}}, "unwatched_seconds": 3600}
    flags = ("--log", location, "--config", write("all.yaml", settings))
    timeline = Timeline(b.master(), b.worker(), start=wall_clock() - 60_000).wait(5).put(b.master(taints=[])).wait(5)

    async def append(begin):
        async with aclosing(
            await open_log(location, LogSettings(kafka=KafkaSettings(prefix=prefix)), create=True)
        ) as log:
            await timeline.write(log.cluster("test"), begin)
            return (await log.cluster("test").bounds("violations"))[1]

    asyncio.run(append(0))
    start("detect", *flags).ready()
    deliver = start("deliver", *flags).ready()
    (alert,) = wait_for(lambda: list(pager.accepted))
    wait_for(lambda: not jsonl("status", *flags)[0]["sinks"][0]["lag"])
    deliver.stop()
    known = len(timeline.events)
    timeline.put(b.master()).wait(5).keyframe().wait(1)
    asyncio.run(append(known))
    wait_for(lambda: (status := jsonl("status", *flags)[0])["open"] == [] and not status["detector_lag"])
    end = asyncio.run(append(len(timeline.events))) if "://" in location else 2
    if "://" in location:
        request.getfixturevalue("broker").delete_records(f"{prefix}.violations.test", end)
    else:
        with closing(sqlite3.connect(location, timeout=30)) as db, db:
            db.execute("DELETE FROM violations")
            db.execute("REPLACE INTO meta VALUES ('first violations', ?)", (end,))

    deliver.start().ready()
    wait_for(lambda: ("resolve", alert["dedup_key"]) in [(e["event_action"], e["dedup_key"]) for e in pager.accepted])
    assert "records-lost" in str(pager.accepted) and jsonl("status", *flags)[0]["sinks"][0]["overruns"]


def test_people_hear_of_a_full_disk_and_it_is_recorded_afterwards(plane, start, tmp_path, write, cleanup):
    chat, siem = (cleanup.enter_context(closing(standins.Receiver())) for _ in range(2))
    sinks = [{"name": "chat", "type": "slack", "url": chat.url}, {"name": "siem", "type": "webhook", "url": siem.url}]
    config = write("config.yaml", {"sinks": sinks, "unwatched_seconds": 12})
    run = start("run", "--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db", "--config", config, env={})
    run.ready().wait_logged("delivering")
    resource.prlimit(run.child.pid, resource.RLIMIT_FSIZE, (run.err.stat().st_size + 30_000, resource.RLIM_INFINITY))
    wait_for(lambda: "takes no writes" in str(chat.accepted), run.logged, 150)
    resource.prlimit(run.child.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_for(lambda: [r["state"] for r in siem.accepted if "takes no writes" in r["problem"]] == ["open", "resolved"])


def test_rows_that_are_missing_from_a_file_are_a_gap(tmp_path):
    timeline = Timeline(b.worker())
    for number in range(3):
        timeline.wait(10).put(b.worker(labels={"round": str(number)}))
    with closing(sqlite3.connect(log := store(tmp_path / "log.db", timeline.wait(10)))) as db, db:
        db.execute("""DELETE FROM events WHERE value LIKE '%"round":"1"%'""")
    assert [row["verb"] for row in jsonl("changes", log)] == ["update", "gap", "update"]


def test_a_reply_to_a_locked_thread_goes_to_the_channel(start, tmp_path, write, cleanup):
    class Locked(standins.Slack):
        def take(self, request, half):
            if "thread_ts" in json.loads(request.body):
                return 200, {"ok": False, "error": "restricted_action_thread_locked"}
            return super().take(request, half)

    chat = cleanup.enter_context(closing(Locked()))
    sinks = [{"name": "chat", "type": "slack", "url": chat.url, "token": standins.TOKEN, "channel": "#sre"}]
    timeline = Timeline(b.master(), b.worker(), start=wall_clock() - 20_000).wait(5).put(b.master(taints=[])).wait(5)
    flags = ("--log", store(tmp_path / "log.db", timeline), "--config", write("config.yaml", {"sinks": sinks}))
    for role in ("detect", "deliver"):
        start(role, *flags)
    wait_for(lambda: chat.accepted)
    known = len(timeline.events)
    store(flags[1], timeline.put(b.master()).wait(5), known)
    wait_for(lambda: [m for m in chat.accepted if m["method"] == "/chat.postMessage" and "All resolved" in str(m)])


def test_the_audit_webhook_takes_snappy_outlives_bad_gzip_and_a_standby_sends_callers_on(plane, start, tmp_path, write):
    def watcher():
        port = free_port()
        config = write(f"{port}.yaml", {"audit": {"webhook": {"listen": f"127.0.0.1:{port}", "token": standins.TOKEN}}})
        flags = ("--kubeconfig", plane.kubeconfig(), "--log", tmp_path / "log.db", "--config", config)
        return start("watch", "--standby", *flags), port

    def post(port, body, encoding):
        headers = {"Authorization": f"Bearer {standins.TOKEN}", "Content-Encoding": encoding}
        return urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/", body, headers), timeout=20)

    active, port = watcher()
    active.ready()
    with pytest.raises(urllib.error.HTTPError, match="400"):
        post(port, b"\x1f\x8b\x08 not gzip", "gzip")
    event = json.dumps(envelopes.event("tuner", "worker-0", iso(wall_clock()))).encode()
    assert post(port, bytes(cramjam.snappy.compress_raw(event)), "snappy").status == 200
    with closing(sqlite3.connect(tmp_path / "log.db")) as db:
        assert db.execute("SELECT count(*) FROM events WHERE key = 'write'").fetchone() == (1,)
    standby, port = watcher()
    standby.wait_logged("standing by")
    with pytest.raises(urllib.error.HTTPError, match="503") as refused:
        post(port, event, "identity")
    assert refused.value.headers["Retry-After"]


def test_a_time_without_the_right_to_read_an_optional_kind_is_a_gap(plane, start, tmp_path):
    def allow(*groups):
        required = ["", "apps", "config.openshift.io"]  # another test may have left the Scheduler kind installed
        rules = [{"apiGroups": [*required, *groups], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
        role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": "budgets"}, "rules": rules}
        plane.call("PUT", f"/apis/{RBAC}/v1/clusterroles/budgets", role)

    def may_list_budgets():
        return plane.shell("kubectl auth can-i list pdb -A --as budget-reader || true").strip() == "yes"

    allow("policy")
    plane.shell("kubectl create clusterrolebinding budgets --clusterrole budgets --user budget-reader")
    wait_for(may_list_budgets)
    plane.create(b.budget("web", maxUnavailable=1))
    kubeconfig = plane.kubeconfig("budget-reader", credentials={"token": token_of("admin"), "as": "budget-reader"})
    watcher = start("watch", "--kubeconfig", kubeconfig, "--log", tmp_path / "log.db").ready()
    wait_for(lambda: jsonl("status", "--log", tmp_path / "log.db")[0]["stages"][0]["well"])
    watcher.stop()
    allow()
    wait_for(lambda: not may_list_budgets())
    plane.call("DELETE", "/apis/policy/v1/namespaces/shop/poddisruptionbudgets/web")
    watcher.start().ready()
    (gap,) = wait_for(lambda: jsonl("status", "--log", tmp_path / "log.db")[0]["gaps"])
    assert gap["kinds"] == ["PodDisruptionBudget"] and "RBAC" in gap["reason"]


def test_a_paused_sink_is_said_first_and_fails_the_doctor(plane, start, write, tmp_path, cleanup):
    hook = cleanup.enter_context(closing(standins.Receiver()))
    hook.failing = 401
    config = write("config.yaml", {"sinks": [{"name": "hook", "type": "webhook", "url": hook.url}]})
    flags = ("--log", tmp_path / "log.db", "--config", config)
    run = start("run", "--kubeconfig", plane.kubeconfig(), *flags).ready()
    plane.set_taints("master-0")
    wait_for(lambda: "paused" in streamer("status", *flags).stdout, run.logged)
    line = streamer("status", *flags).stdout
    assert line.index("paused") < line.index("critical")
    assert "paused" in streamer("doctor", "--kubeconfig", plane.kubeconfig(), *flags, exits=(1,)).stdout
