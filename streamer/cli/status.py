"""`status`: how each cluster of a log is doing."""

from collections.abc import Collection
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import options, render, terminal
from streamer.cli.options import DEFAULT_LOG, Output
from streamer.cli.terminal import field, say, styled
from streamer.clock import wall_clock
from streamer.model.errors import StreamerError
from streamer.model.text import count, some
from streamer.model.times import duration, iso, millis
from streamer.model.violations import NOT_APPLIED, SET_ASIDE, Violation

if TYPE_CHECKING:
    from streamer.log.silences import StoredSilence
    from streamer.query.live.status import Stage, Status

_INCIDENTS_SHOWN = 50


def _word(stage: "Stage") -> str:
    if stage.well is None:
        return stage.detail
    return stage.name if stage.well else styled(f"NOT {stage.name.upper()}", "critical")


def _line(
    found: "Status", still_open: Collection[Violation], silences: list["StoredSilence"], patience: float, width: int
) -> None:
    stages = found.stages(patience)
    words = [_word(stage) for stage in stages]
    facts = [stage.detail for stage in stages if stage.well is False]
    facts.append(f"{render.tally(still_open)} open" if still_open else "nothing open")
    if found.vitals and found.watched(patience):
        facts += found.vitals.troubles()
    if active := [each for each in silences if each.state == "active"]:
        facts.append(f"{count(len(active), 'silence')} in force: {some((each.silence.scope for each in active), 3)}")
    if len(silences) > len(active):
        facts.append(f"{count(len(silences) - len(active), 'silence')} yet to start")
    if found.gap_count:
        facts.append(count(found.gap_count, "gap"))
    if aside := [violation.subject.name for violation in still_open if violation.rule == SET_ASIDE]:
        facts.append(f"set aside after an error, and not checked: {some(aside)}")
    facts += [violation.message for violation in still_open if violation.rule == NOT_APPLIED]
    if found.missing:
        facts.append(found.missing)
    facts += [f"{sink.name} rejected {len(sink.rejected):,}" for sink in found.sinks if sink.rejected]
    say("; ".join(facts), f"{styled(found.cluster.ljust(width))}  {', '.join(words)}  ")


def _detail(found: "Status", still_open: Collection[Violation], silences: list["StoredSilence"]) -> None:
    from streamer.query.live.filters import Filters
    from streamer.query.live.index import Index

    age = duration(max(wall_clock() - millis(found.last_tick), 0)) if found.last_tick else ""
    blind = (f"blind to {kind}: {why}" for kind, why in found.blind.items())
    field("watcher", [f"last tick {age} ago" if age else "never ticked", *blind], width=10)
    field(
        "detector", [f"{count(found.detector_lag, 'record')} behind" if found.detector_lag else "up to date"], width=10
    )
    gaps = [f"{iso(gap.since)} to {iso(gap.time)} {', '.join(gap.kinds)}: {gap.reason}" for gap in found.gaps[-5:]]
    field("gaps", gaps or ["none"], width=10)
    for sink in found.sinks:
        state = f"{sink.name}: {sink.state}, {count(sink.lag, 'record')} behind, {len(sink.rejected):,} rejected"
        rejected = (f"rejected {rejection.id}: {rejection.reason}" for rejection in sink.rejected[-5:])
        field("sink", [state, sink.problem, *sink.overruns, *rejected], width=10)
    field("silences", [f"{each.id} {each.state}: {each}" for each in silences], width=10)
    say()
    with closing(Index()) as index:
        index.add(still_open)
        shown, more = index.incidents(found.cluster, Filters(), _INCIDENTS_SHOWN, cases=6)
    render.problems(shown)
    if more:
        field("", ["… and more incidents (-o jsonl lists every violation)"], width=0)


def _published(
    found: "Status", still_open: Collection[Violation], silences: list["StoredSilence"], patience: float
) -> None:
    from msgspec.structs import asdict

    from streamer.formats import events
    from streamer.formats.codec import convert

    own = asdict(found) | {"gaps": convert(found.gaps, list[events.Gap]), "stages": found.stages(patience)}
    terminal.jsonl_with(own | {"silences": silences}, "open", still_open)


def status(
    log: options.LogLocation = DEFAULT_LOG,
    detail: Annotated[bool, typer.Option("--detail", help="Also the gaps, the sinks and each open incident.")] = False,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """One line per cluster: whether it is watched, judged and delivered, and what is open."""
    from streamer.config import load_config
    from streamer.log import open_log
    from streamer.log.checkpoints import find_checkpoint
    from streamer.log.silences import SilenceBook
    from streamer.log.verdicts import everything_open
    from streamer.query.live.status import read_status
    from streamer.query.recording.open_source import choose_clusters

    async def work() -> None:
        failures = []
        settings = load_config(config, "log")
        async with aclosing(await open_log(log, settings.log, create=False)) as opened:
            for chosen in (clusters := await choose_clusters(opened, log, cluster or ())):
                try:
                    saved = await find_checkpoint(chosen)
                    still_open = (await everything_open(chosen, saved)).values()
                    found = await read_status(chosen, saved)
                    book = await SilenceBook(chosen.name).read_if_possible(chosen)
                    silences = await book.listed_by_the_log(chosen)
                except StreamerError as error:  # one broken cluster must not hide the rest
                    failures.append(f"Cluster {chosen.name}: {error}")
                    continue
                if output is Output.jsonl:
                    _published(found, still_open, silences, settings.unwatched_seconds)
                    continue
                _line(found, still_open, silences, settings.unwatched_seconds, max(len(each.name) for each in clusters))
                if detail:
                    _detail(found, still_open, silences)
        if failures:
            raise StreamerError("\n".join(failures))

    terminal.start_logging(output is Output.jsonl)
    terminal.run(work())
