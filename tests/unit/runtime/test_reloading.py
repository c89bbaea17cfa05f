"""A running Streamer takes up a new configuration, and keeps the old one if the new is broken."""

import asyncio
import signal

from streamer.log import open_log
from streamer.log.settings import LogSettings
from tests import builders as b
from tests.lab import standins
from tests.lab.processes import free_port, jsonl, streamer, wait_for
from tests.timeline import Timeline
from tests.unit.web.test_api import get


def swap_mounted(folder, content):
    """Changes `folder/file` as a kubelet does: the file's own link stays, and `..data` moves."""
    version = folder / f"..{len(list(folder.glob('..*')))}"
    version.mkdir(parents=True)
    (version / "file").write_text(content)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    if not (folder / "file").is_symlink():
        (folder / "file").symlink_to("..data/file")
    return folder / "file"


async def log_with(timeline, path, start=0):
    log = await open_log(str(path), LogSettings(), create=True)
    await timeline.write(log.cluster("test"), start)
    await log.aclose()
    return path


def test_a_rotated_token_is_used_without_a_restart_and_a_broken_file_changes_nothing(tmp_path, write, start, cleanup):
    timeline = Timeline(b.master(), b.worker()).wait(5).put(*(b.pod(f"p{n}", "master-0") for n in range(5))).wait(5)
    log, receiver, port = asyncio.run(log_with(timeline, tmp_path / "log.db")), standins.Receiver(), free_port()
    cleanup.callback(receiver.close)
    token = swap_mounted(tmp_path / "secret", "the-old-one")
    settings = {"sinks": [{"name": "s", "type": "webhook", "url": receiver.url, "token": f"${{file:{token}}}"}]}
    receiver.only_token = "the-new-one"
    start("detect", "--log", log)
    deliver = start("deliver", "--log", log, "--config", write("c.yaml", settings), "--listen", f"127.0.0.1:{port}")

    def told(rule):
        return [(each["subject"]["name"], each["state"]) for each in list(receiver.accepted) if each["rule"] == rule]

    wait_for(lambda: receiver.requests, "a refused request")
    swap_mounted(tmp_path / "secret", "the-new-one")
    wait_for(lambda: len(set(told("pod-on-master"))) == 5, "the backlog")
    swap_mounted(tmp_path / "secret", "")
    deliver.signal(signal.SIGHUP)
    wait_for(lambda: told("config-not-applied"), "the alert, with the last good token")
    assert "is empty" in " ".join(streamer("status", "--log", log, exits=(0, 1)).stdout.split())
    assert "streamer_config_not_applied 1.0" in get(f"http://127.0.0.1:{port}/metrics").body
    swap_mounted(tmp_path / "secret", "the-new-one")
    wait_for(lambda: ("test", "resolved") in told("config-not-applied"), "the all-clear")
    write("c.yaml", settings | {"log": {"retention_days": 3}})
    deliver.signal(signal.SIGHUP)
    deliver.wait_logged("`log` takes a restart")
    assert "the-new-one" not in deliver.logged() and "the-old-one" not in deliver.logged()


def test_a_new_policy_is_recorded_and_a_console_takes_a_new_token(tmp_path, write, start):
    timeline = Timeline(b.master(), b.worker(), b.pod("p", "worker-0")).wait(5)
    log, address = asyncio.run(log_with(timeline, tmp_path / "log.db")), f"127.0.0.1:{free_port()}"
    config = write("c.yaml", {"web": {"token": "a" * 16}})
    detect, serve = (
        start("detect", "--log", log, "--config", config),
        start("serve", log, "--web", address, "--config", config),
    )
    detect.wait_logged("detecting")
    serve.wait_logged("serving")
    rule = {"name": "none", "pods": [{"namespace": "shop"}], "only_on": "a=b"}
    write("c.yaml", {"web": {"token": "b" * 16}, "house_rules": [rule]})
    wait_for(lambda: detect.logged().count("detecting") == serve.logged().count("serving") == 2, "both to reload")
    asked = [get(f"http://{address}/openapi.json", Authorization=f"Bearer {letter * 16}").status for letter in "ab"]
    assert asked == [401, 200]
    written = len(timeline.events)
    asyncio.run(log_with(timeline.wait(30).wait(30), log, written))
    url = f"http://{address}/api/v1/violations"
    (live,) = wait_for(lambda: get(url, Authorization=f"Bearer {'b' * 16}").body.get("items"), "the violation")
    assert [(each["id"], each["rule"]) for each in jsonl("replay", log, exits=(0, 1))] == [(live["id"], "house/none")]
