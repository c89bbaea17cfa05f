"""`make soak`: `deliver` on Kafka for hours, with a dead sink and failing connections. Its memory must level off."""

import asyncio
import json
import sys
import tempfile
import time
from contextlib import ExitStack, aclosing, closing
from pathlib import Path

from streamer.clock import wall_clock
from streamer.log import open_log
from streamer.log.settings import LogSettings
from tests import builders as b
from tests.lab import standins
from tests.lab.broker import Broker
from tests.lab.processes import Streamer, free_port, memory
from tests.timeline import Timeline

CLUSTERS = ("one", "two", "three")
_STEP, _SAMPLE_EVERY, _RESTART_EVERY = 10, 600, 300  # seconds
_LEVEL = 1.05  # the last third against the middle one


def _live_a_little(timeline, number):
    """A master's guard blips and lets a pod in, an earlier one goes, and a worker is relabelled."""
    timeline.events.clear()
    timeline.now = max(timeline.now, wall_clock())
    timeline.put(b.master(taints=[]), b.pod(f"stray-{number}", "master-0")).audit(f"user-{number}", "master-0")
    timeline.put(b.master(), *(b.worker(labels={"release": f"r{number}-{n}"}) for n in range(5)))
    if number >= 5:
        timeline.delete(b.pod(f"stray-{number - 5}"))
    timeline.wait(3)
    if number % 6 == 0:
        timeline.keyframe()


async def _feed(url, timelines):
    async with aclosing(await open_log(url, LogSettings(), create=True)) as log:
        for name, timeline in timelines.items():
            await timeline.write(log.cluster(name))


def soak(folder, minutes):
    """Returns the resident memory of `deliver` in MiB, every ten minutes."""
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(folder / "broker"))
        hook, siem, chat = (
            stack.enter_context(closing(each())) for each in (standins.Receiver, standins.Splunk, standins.Slack)
        )
        sinks = [
            {"name": "dead", "type": "webhook", "url": f"http://127.0.0.1:{free_port()}", "events": True},
            {"name": "pager", "type": "pagerduty", "url": hook.url, "routing_key": "0" * 32},
            {"name": "siem", "type": "splunk", "url": siem.url, "token": standins.TOKEN, "events": True},
            {"name": "chat", "type": "slack", "url": chat.url},
        ]
        (config := folder / "config.yaml").write_text(json.dumps({"sinks": sinks}))
        timelines = {name: Timeline(b.master(), b.worker(), start=wall_clock()) for name in CLUSTERS}
        asyncio.run(_feed(broker.url, timelines))
        detect, deliver = (
            Streamer(folder / role, role, "--log", broker.url, "--config", config) for role in ("detect", "deliver")
        )
        for role in (detect, deliver):
            stack.callback(role.start().kill)
        samples, began = [], time.monotonic()
        for number in range(minutes * 60 // _STEP):
            for timeline in timelines.values():
                _live_a_little(timeline, number)
            asyncio.run(_feed(broker.url, timelines))
            seconds = (number + 1) * _STEP
            siem.failing = (503, "drop", None, None, None, None)[number % 6]
            if seconds % _RESTART_EVERY == 0:
                broker.process.kill()
                broker.start()
            time.sleep(max(began + seconds - time.monotonic(), 0))
            if seconds % _SAMPLE_EVERY == 0:
                assert deliver.alive and siem.accepted, deliver.logged()[-3000:]
                samples.append(memory(deliver.child.pid, "VmRSS"))
                print(
                    f"{seconds // 60} min: {samples[-1]:.1f} MiB, {len(siem.accepted):,} records to the SIEM",
                    flush=True,
                )
                siem.accepted.clear()
                siem.requests.clear()
        return samples


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sizes = soak(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 180)
    third = len(sizes) // 3
    growth = max(sizes[-third:]) / max(sizes[third:-third])
    print(f"the last third against the middle one: {growth:.2f}")
    sys.exit(growth > _LEVEL)
