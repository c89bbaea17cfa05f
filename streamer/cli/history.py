"""The commands that read a SOURCE: replay, explain, report, export; and demo."""

import gc
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import options, render, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import field, say, styled
from streamer.model.errors import StreamerError
from streamer.model.objects import KINDS
from streamer.model.text import count
from streamer.model.times import duration, iso
from streamer.model.violations import Violation, track_open

if TYPE_CHECKING:
    from streamer.engine.core import Engine
    from streamer.forensics.chronicle import Chronicle
    from streamer.forensics.replay import Recording
    from streamer.runtime.config import Config


@dataclass
class _Source:
    location: str
    config: "Config"
    cluster: str | None = None
    since: str | None = None
    until: str | None = None

    def open(self) -> AbstractAsyncContextManager["Recording"]:
        from streamer.forensics.replay import Period
        from streamer.runtime.recordings import open_recording

        period = Period(options.moment(self.since), options.moment(self.until))
        if period.since and period.until and period.since > period.until:
            raise StreamerError("--since is after --until.")
        terminal.start_logging(as_json=False)
        gc.freeze()
        return open_recording(self.location, self.cluster, self.config, period, terminal.warn)

    async def chronicle(self, audit_logs: list[Path] | None, follow: str = "") -> "Chronicle":
        from streamer.forensics import actors
        from streamer.forensics.chronicle import Chronicle
        from streamer.sources.audit import AuditReader

        async with self.open() as recording:
            chronicle = await Chronicle.of(recording, self.config, follow)
        if audit_logs:
            reader = AuditReader(actors.names_of_interest(chronicle))
            skew = actors.add_actors(chronicle, reader.files(audit_logs))
            if reader.damaged:
                terminal.warn(f"skipped {count(reader.damaged, 'damaged line')} of the audit log")
            if skew:
                terminal.warn(
                    f"the audit log's clock is {duration(abs(skew))} {'ahead' if skew > 0 else 'behind'}; allowed for"
                )
            first, last = (reader.first or 0) - skew, (reader.last or 0) - skew
            if last < chronicle.start or first > chronicle.engine.now:
                terminal.warn(
                    f"the audit log ({iso(first)} to {iso(last)}) does not overlap the source "
                    f"({iso(chronicle.start)} to {iso(chronicle.engine.now)}), so it can name no actor"
                )
        return chronicle


def _source(
    location: str, config: Path | None, cluster: str | None, since: str | None, until: str | None, sinks: bool = False
) -> _Source:
    from streamer.runtime.config import load_config

    return _Source(location, load_config(config, sinks=sinks), cluster, since, until)


def _summary(engine: "Engine", opened: int, output: Output) -> None:
    if unknown := [
        kind for kind in KINDS if kind not in engine.sight.listed and kind not in ("Deployment", "StatefulSet")
    ]:
        terminal.warn(f"the source holds no list of {', '.join(unknown)}, so the rules that need one were silent")
    if engine.sight.gap_count:
        terminal.warn(
            f"the source has {count(engine.sight.gap_count, 'gap')}; the last: {engine.sight.gaps[-1].reason}"
        )
    if output is Output.text:
        say(
            f"{count(opened, 'violation')} opened; {len(engine.open_violations()):,} open at the end, "
            f"{iso(engine.now)}."
        )


def replay(
    source: options.Source,
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    deliver: Annotated[bool, typer.Option("--deliver", help="Also send the records to the configured sinks.")] = False,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """Run the rules over a log or a capture."""
    from streamer.engine.core import Engine
    from streamer.forensics.replay import replay as play

    chosen = _source(source, config, cluster, since, until, sinks=deliver)
    if deliver:
        chosen.config.require_sinks()

    async def streaming() -> None:
        opened = 0
        async with chosen.open() as recording:
            engine = Engine(recording.cluster, chosen.config, recording.checkpoint)
            async for records in play(recording, engine):
                render.records(records, output)
                opened += sum(record.state == "open" for record in records)
        _summary(engine, opened, output)

    async def whole() -> None:
        chronicle = await chosen.chronicle(audit_log)
        render.records(chronicle.records, output)
        _summary(chronicle.engine, sum(record.state == "open" for record in chronicle.records), output)
        if deliver:
            from streamer.runtime.deliver import deliver_once

            terminal.start_logging(output is Output.jsonl)
            await deliver_once(chronicle.records, chronicle.cluster, chosen.config)

    terminal.run(whole() if audit_log or deliver else streaming())


def _tell(chronicle: "Chronicle", target: str, audited: bool, output: Output) -> None:
    from streamer.forensics.explain import explain as story_of

    story = story_of(chronicle, target, audited)
    if output is Output.jsonl:
        return terminal.jsonl([story])
    badge = styled(f"{story.severity.upper()}  ", story.severity) if story.severity else ""
    say(heading=badge + styled(story.target))
    field("", [story.headline], width=0)
    say()
    for title, lines in story.sections.items():
        field(title, lines, width=13, wrap=title != "Fix")


def explain(
    source: options.Source,
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A violation id, or Kind/[namespace/]name.")],
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """The story of one violation or object: the change, its author, what followed, the fix."""
    chronicle = terminal.run(
        _source(source, config, cluster, since, until).chronicle(audit_log, target.rpartition("/")[2])
    )
    _tell(chronicle, target, bool(audit_log), output)


@contextmanager
def _writing(out: Path, source: str) -> Iterator[Path]:
    """Beside the file, then over it: a failure leaves what was there."""
    if out.exists() and not out.is_file():
        raise StreamerError(f"--out {out} is not a plain file. Give a file's name.")
    if out.exists() and Path(source).exists() and out.samefile(source):
        raise StreamerError(f"--out {out} is the source itself. Give another name.")
    draft = out.with_name(f".{out.name}.partial")
    try:
        yield draft
        draft.replace(out)
    except OSError as error:
        raise StreamerError(f"Cannot write {out}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def _wrote(out: Path, what: str, number: int, output: Output) -> None:
    if output is Output.jsonl:
        terminal.jsonl([{"file": str(out), f"{what}s": number}])
    else:
        say(f"Wrote {out}: {count(number, what)}.")


def report(
    source: options.Source,
    out: options.Out,
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """One self-contained HTML file: the incidents, and a timeline."""
    from streamer.forensics.report import render as page

    chronicle = terminal.run(_source(source, config, cluster, since, until).chronicle(audit_log))
    with _writing(out, source) as draft:
        draft.write_text(page(chronicle), "utf-8")
    _wrote(out, "violation", len(chronicle.cases), output)


def export(
    source: options.Source,
    out: options.Out,
    since: options.Since = None,
    until: options.Until = None,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """A portable slice of a log, itself a SOURCE."""
    from streamer.forensics.export import write

    async def work(draft: Path) -> int:
        async with _source(source, config, cluster, since, until).open() as recording:
            return await write(recording, draft)

    with _writing(out, source) as draft:
        written = terminal.run(work(draft))
    _wrote(out, "record", written, output)


def demo(
    save: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Keep the capture and its audit log here, to try other commands on."),
    ] = None,
    output: options.Format = Output.text,
) -> None:
    """Play an incident recorded on a real control plane. Needs no cluster."""
    from streamer.runtime import demo as incident

    terminal.start_logging(output is Output.jsonl, quiet=True)
    records: list[Violation] = terminal.run(incident.play(save))
    if output is Output.jsonl:
        return terminal.jsonl(records)
    say("A recording from a real control plane, played through the log and the detector. As `streamer run` shows it:")
    say()
    render.records(records, output)
    still_open: dict[str, Violation] = {}
    track_open(still_open, records)
    say(
        f"The taint is back, and kubectl shows a healthy master. Still open: {render.tally(list(still_open.values()))}."
    )
    if save:
        say(
            f"Next: streamer explain {save}/capture.jsonl.gz "
            f"{min(still_open.values(), key=lambda v: v.since).subject} --audit-log {save}/audit.log.gz"
        )
    else:
        say("Next: `streamer check` on your own cluster or dump, or `streamer demo --save demo` to dig into this one.")
