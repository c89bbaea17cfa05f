"""`status`: how each cluster of a log is doing."""

from typing import TYPE_CHECKING

from streamer.cli import options, render, terminal
from streamer.cli.options import DEFAULT_LOG, Output
from streamer.cli.terminal import field, say, styled
from streamer.clock import wall_clock
from streamer.model.errors import StreamerError
from streamer.model.text import count
from streamer.model.times import duration, iso, millis

if TYPE_CHECKING:
    from streamer.query.status import Status


def _show_status(found: "Status", patience: float) -> None:
    say(heading=styled(f"Cluster {found.cluster}"))
    age = duration(max(wall_clock() - millis(found.last_tick), 0)) if found.last_tick else ""
    sight = (f"last tick {age} ago" if age else "never ticked") + ("" if found.watched(patience) else ": NOT WATCHED")
    field("watcher", [sight, *(f"blind to {kind}: {why}" for kind, why in found.blind.items())], width=10)
    behind = f"{count(found.detector_lag, 'record')} behind" if found.detector_lag else "up to date"
    field("detector", [behind if found.judged(patience) else f"NOT JUDGED since {found.unjudged_since}"], width=10)
    gaps = [f"{iso(gap.since)} to {iso(gap.time)} {', '.join(gap.kinds)}: {gap.reason}" for gap in found.gaps[-5:]]
    field("gaps", [count(found.gap_count, "gap") if found.gap_count else "none", *gaps], width=10)
    for sink in found.sinks:
        lines = [
            f"{sink.name}: {sink.state}, {count(sink.lag, 'record')} behind, {len(sink.rejected):,} rejected",
            sink.problem,
            *sink.overruns,
        ]
        field(
            "sink",
            lines + [f"rejected {rejection.id}: {rejection.reason}" for rejection in sink.rejected[-5:]],
            width=10,
        )
    field("open", [render.tally(found.open) if found.open else "none"], width=10)
    say()
    render.problems(found.open)


def status(
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """Per cluster: open violations, gaps, and how far behind each sink is."""
    from contextlib import aclosing

    from streamer.config import load_config
    from streamer.log import open_log
    from streamer.query.sources import choose_clusters
    from streamer.query.status import read_status

    async def work() -> None:
        failures, settings = [], load_config(config, "log")
        async with aclosing(await open_log(log, settings.log, create=False)) as opened:
            for chosen in await choose_clusters(opened, log, [cluster] if cluster else []):
                try:
                    found = await read_status(chosen)
                    if output is Output.jsonl:
                        terminal.jsonl([found.published()])
                    else:
                        _show_status(found, settings.unwatched_seconds)
                except StreamerError as error:  # one broken cluster must not hide the rest
                    failures.append(f"Cluster {chosen.name}: {error}")
        if failures:
            raise StreamerError("\n".join(failures))

    terminal.start_logging(output is Output.jsonl)
    terminal.run(work())
