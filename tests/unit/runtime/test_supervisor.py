"""However a task ends, the supervisor hears of it, says so, and starts it again."""

import asyncio
import gc
import weakref

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from streamer import tasks
from streamer.log import open_log
from streamer.log.protocol import LogUnavailable
from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError
from streamer.model.settings import Settings
from streamer.rules import all_rules
from streamer.runtime import supervisor as module
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Supervisor


class Member:
    def __init__(self):
        self.mine = {"c"}

    async def clusters(self):
        await asyncio.sleep(0.01)
        return self.mine

    async def confirm(self, name):
        pass

    async def aclose(self):
        pass


class Scripted(DetectJob):
    """Each run takes the next step: an exception to raise, "return", or "hang". Then it works."""

    def __init__(self, *steps):
        super().__init__("c", all_rules(), Settings())
        self.steps, self.runs = list(steps), 0

    async def run(self, cluster, progress):
        self.runs += 1
        step = self.steps.pop(0) if self.steps else None
        if isinstance(step, BaseException):
            raise step
        progress.ready()
        while step != "return":
            if step != "hang":
                progress.made()
            await asyncio.sleep(0.01)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def stopped():
    return REGISTRY.get_sample_value("streamer_cluster_stopped", {"cluster": "c", "role": "detect"})


def lag():
    return REGISTRY.get_sample_value("streamer_detect_lag_seconds", {"cluster": "c"})


@pytest.fixture
async def supervise(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "CHECK_EVERY", 0.02)
    log, started = await open_log(str(tmp_path / "log.db"), LogSettings(), create=True), []

    def start(job, alone=False):
        member = Member()
        supervisor = Supervisor("detect", log, member, lambda _: job, alone=alone)
        started.append(asyncio.create_task(supervisor.run()))
        supervisor.member, supervisor.task, supervisor.log = member, started[-1], log
        return supervisor

    yield start
    await tasks.stop(started)


@pytest.mark.parametrize(
    "end", [asyncio.CancelledError(), "return", KeyError("a bug"), LogUnavailable("away")], ids=repr
)
async def test_a_task_that_ends_is_not_ready_keeps_its_series_and_runs_again(supervise, end):
    supervisor = supervise(job := Scripted(end))
    await until(lambda: job.runs and supervisor.unready() and "starting" not in str(supervisor.unready()))
    assert lag() is not None and stopped() == (not isinstance(end, LogUnavailable))
    await until(lambda: job.runs == 2 and not supervisor.unready())
    assert stopped() == 0


async def test_a_refused_cluster_is_stopped_until_it_moves_and_fails_no_liveness(supervise, monkeypatch):
    monkeypatch.setattr(module, "STUCK_AFTER", 0.3)
    supervisor = supervise(Scripted(StreamerError("a newer format")))
    await until(stopped)
    await asyncio.sleep(0.5)
    assert supervisor.unready() == ["detect c: a newer format"]
    await until(lambda: not supervisor.stuck())
    supervisor.member.mine = set()
    await until(lambda: stopped() is None and lag() is None and not supervisor.unready())


async def test_the_only_cluster_being_refused_ends_the_process(supervise):
    with pytest.raises(StreamerError, match="not ours"):
        await supervise(Scripted(StreamerError("not ours")), alone=True).task


@pytest.mark.parametrize("steps", [["hang"], [LogUnavailable("again")] * 99], ids=["hangs", "keeps failing"])
async def test_no_progress_is_stuck_only_while_the_log_is_reachable(supervise, monkeypatch, steps):
    monkeypatch.setattr(module, "STUCK_AFTER", 0.3)
    supervisor = supervise(Scripted(*steps))
    await until(lambda: supervisor.stuck() == ["detect c"])

    async def unreachable(cluster):
        return False

    monkeypatch.setattr(supervisor.log, "reachable", unreachable)
    await until(lambda: not supervisor.stuck())


async def test_a_task_with_nothing_to_write_is_not_ready_while_the_log_takes_no_writes(supervise, monkeypatch):
    monkeypatch.setattr(module, "OUTAGE_AFTER", 0.3)
    supervisor, writable = supervise(job := Scripted()), False

    async def reachable(cluster):
        return writable

    monkeypatch.setattr(supervisor.log, "reachable", reachable)
    await until(lambda: job.runs and supervisor.unready() == ["detect: the log can take no writes"])
    writable = True
    await until(lambda: not supervisor.unready())


async def test_a_deleted_file_is_not_written_to_in_silence(supervise, tmp_path):
    supervisor = supervise(job := Scripted(), alone=True)
    await until(lambda: job.runs)
    (tmp_path / "log.db").unlink()
    with pytest.raises(StreamerError, match="was deleted"):
        await supervisor.task


async def test_a_long_wait_says_what_it_is_for(monkeypatch):
    monkeypatch.setattr(tasks, "_SAY_AFTER", 0)
    with capture_logs() as lines, tasks.waiting("the broker"):
        await until(lambda: lines)
    assert lines[0]["what"] == "the broker"


async def test_a_job_that_is_renewed_leaves_nothing_of_its_cluster_in_memory(tmp_path):
    class Tangled(Scripted):
        async def run(self, cluster, progress):
            state = Member()
            state.itself = state  # as an engine's parts refer to each other
            held.append(weakref.ref(state))
            await super().run(cluster, progress)

    held = []
    log = await open_log(str(tmp_path / "log.db"), LogSettings(), create=True)
    supervisor = Supervisor("detect", log, Member(), lambda _: Tangled(), alone=False)
    running = asyncio.create_task(supervisor.run())
    gc.disable()
    try:
        await until(lambda: held)
        await supervisor.renew(lambda *_: True)
        await until(lambda: len(held) == 2)
        assert [ref() is None for ref in held] == [True, False]
    finally:
        gc.enable()
        await tasks.stop([running])
        await log.aclose()
