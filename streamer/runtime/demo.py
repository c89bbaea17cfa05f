"""The bundled incident, played through a real log and the real detector."""

import asyncio
import shutil
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from streamer.config import Config, load_config
from streamer.log import open_log, stored
from streamer.log.records import outgoing_event
from streamer.model.errors import StreamerError
from streamer.model.events import Event, Write
from streamer.model.violations import Violation
from streamer.rules import all_rules
from streamer.runtime.detect import DetectJob
from streamer.runtime.supervisor import Progress
from streamer.sources.audit.events import AuditReader
from streamer.sources.audit.files import read_writes
from streamer.sources.capture import Capture
from streamer.sources.files import open_file

BUNDLED = Path(__file__).parent.parent / "demo"


def _events(folder: Path) -> list[Event]:
    with open_file(folder / "capture.jsonl.gz") as stream:
        watched = list(Capture(stream, "the demo", print).records())
    writes = read_writes(AuditReader(), [folder / "audit.log.gz"])
    audited = [
        replace(w, time=w.completed)
        for w in writes
        if type(w) is Write and w.verb != "bind" and watched[0].time < w.completed < watched[-1].time
    ]
    return sorted([*watched, *(replace(write, lateness=1000) for write in audited)], key=lambda event: event.time)


async def play(save: Path | None) -> list[Violation]:
    with TemporaryDirectory() as scratch:
        if save:
            try:
                shutil.copytree(BUNDLED, save, dirs_exist_ok=True)
            except OSError as error:
                raise StreamerError(f"Cannot write to {save}: {error.strerror}.") from None
        async with aclosing(await open_log(f"{scratch}/demo.db", Config().log, create=True)) as log:
            cluster = log.cluster("default")  # as for a replay of its capture, so that the ids are the same
            await cluster.prepare()
            async with cluster.writer("watch") as writer:
                last = (
                    await writer.commit([record for event in _events(BUNDLED) for record in outgoing_event(event)])
                )[-1]
            policy = load_config(BUNDLED / "streamer.yaml").judging(cluster.name)
            detector = asyncio.create_task(DetectJob(cluster.name, all_rules(), policy).run(cluster, Progress()))
            while (await cluster.position("detect") or 0) <= last:
                if (await asyncio.wait([detector], timeout=0.02))[0]:
                    detector.result()
            detector.cancel()
            await asyncio.wait([detector])
            return [record async for batch in stored.violations(cluster, "violations") for record in batch]
