"""`evidence`: whether a pool was isolated in a period, and everything behind that verdict."""

import csv
import io
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from streamer import __version__
from streamer.cli import inputs, options, terminal
from streamer.cli.files import writing
from streamer.clock import wall_clock
from streamer.model.text import clean, count, no_workflow_command
from streamer.model.times import SECOND

if TYPE_CHECKING:
    from streamer.formats.evidence import Row, VerdictRow
    from streamer.model.settings import Settings
    from streamer.query.evidence.summary import Table

_TEXT_LINES = 20
_PAGE_LINES = 2000
_COLUMNS = (
    "type", "since", "until", "verdict", "seen", "node", "namespace", "name", "workload", "in_pool", "allowed", "guard",
    "actor", "impersonated", "candidates", "origin", "applied", "detail",
)  # fmt: skip


class Form(StrEnum):
    text = "text"
    jsonl = "jsonl"
    csv = "csv"
    html = "html"


def _cell(value: Any) -> str:
    text = clean(" ".join(value) if isinstance(value, list | tuple) else "" if value is None else str(value))
    if isinstance(value, bool):
        return text.lower()
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # or a spreadsheet would run it


def _csv_line(cells: Iterable[str]) -> bytes:
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()


def _csv_row(row: "Row | VerdictRow") -> bytes:
    import msgspec

    fields = msgspec.to_builtins(row)
    fields["detail"] = next((fields[key] for key in ("reasons", "reason", "summary", "cause") if key in fields), "")
    return _csv_line(_cell(fields.get(column)) for column in _COLUMNS)


def _headline(verdict: "VerdictRow") -> str:
    from streamer.query.evidence.summary import share_seen

    return (
        f"{verdict.verdict.upper()}  Pool {verdict.pool} of cluster {verdict.cluster}, from {verdict.since} to "
        f"{verdict.until}; {share_seen(verdict)} of that was seen."
    )


def _text(verdict: "VerdictRow", tables: list["Table"]) -> Iterator[str]:
    yield _headline(verdict)
    yield from (f"  {reason}" for reason in verdict.reasons)
    if verdict.estimated:
        yield "  The source has no times. Those here are estimated from the objects."
    for table in tables:
        yield from ("", f"{table.title}{'' if table.lines else f': {table.if_empty.lower()}'}")
        for line in table.lines:
            yield f"  {line.since} to {line.until}  {line.what}"
            yield from [f"      {line.detail}"] if line.detail else []
        if table.left_out:
            yield f"  … and {count(table.left_out, 'more row')}. -o csv has them all."


async def _inquire(
    sources: list[inputs.Source], pool: str, audit_log: list[Path] | None, write: Callable[["Row"], None]
) -> "VerdictRow":
    from streamer.query.evidence.inquiry import Inquiry, in_order

    config = sources[0].config

    def instead(cluster: str) -> "Settings | None":
        return config.judging(cluster) if config.states_policy else None

    async with AsyncExitStack() as stack:
        opened = await in_order([await stack.enter_async_context(source.one()) for source in sources])
        inquiry = Inquiry(pool, sources[0].period, instead, write)
        now = wall_clock()
        for recorded in opened:
            await inquiry.read(recorded, sources[0].audit_logs(audit_log, [recorded]))
    is_live = any(recorded.log for recorded in opened)
    return inquiry.conclude(now, stopped=is_live and now - inquiry.last_seen > config.unwatched_seconds * SECOND)


def _every_row(form: Form, inquire: Callable[[Callable[["Row"], None]], "VerdictRow"], file: IO[bytes]) -> "VerdictRow":
    """Writes the verdict and then every row. The verdict is known last, so the rows wait on the disk."""
    encode = _csv_row if form is Form.csv else terminal.json_line
    with tempfile.TemporaryFile() as rows:

        def write(row: "Row") -> None:
            rows.write(encode(row))

        verdict = inquire(write)
        file.write((_csv_line(_COLUMNS) if form is Form.csv else b"") + encode(verdict))
        rows.seek(0)
        shutil.copyfileobj(rows, file)
    return verdict


def _summed_up(
    sources: list[str], form: Form, inquire: Callable[[Callable[["Row"], None]], "VerdictRow"], file: IO[bytes]
) -> "VerdictRow":
    from streamer.query.evidence.summary import Summary, share_seen

    summary = Summary(_PAGE_LINES if form is Form.html else _TEXT_LINES)
    verdict = inquire(summary.add)
    if form is Form.html:
        from streamer.web.rendering import standalone_page

        file.write(
            standalone_page(
                "evidence.html",
                (),
                verdict=verdict,
                seen=share_seen(verdict),
                tables=summary.tables(),
                made=wall_clock(),
                version=__version__,
                sources=sources,
            ).encode()
        )
    else:
        file.writelines(f"{no_workflow_command(clean(line))}\n".encode() for line in _text(verdict, summary.tables()))
    return verdict


def evidence(
    pool: Annotated[str, typer.Option("--pool", metavar="NAME", help="A pool of the policy, or masters.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="A log, a capture, or exports that follow one another. Default: STREAMER_LOG, or ./streamer.db.",
        ),
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    out: options.Out = Path("-"),
    output: Annotated[
        Form | None, typer.Option("-o", "--output", help="Default: as the name given to --out ends, or else text.")
    ] = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
) -> None:
    """Whether a pool was isolated in a period: held, breached or unknown. Only held exits 0."""
    form = output or next((each for each in Form if out.suffix.lower() == f".{each}"), Form.text)
    chosen = [inputs.Source(source, config, cluster, since, until) for source in sources or [""]]

    def inquire(write: Callable[["Row"], None]) -> "VerdictRow":
        return terminal.run(_inquire(chosen, pool, audit_log, write))

    with writing(out, *(source.location for source in chosen)) as file:
        if form in (Form.jsonl, Form.csv):
            verdict = _every_row(form, inquire, file)
        else:
            verdict = _summed_up([Path(source.location).name for source in chosen], form, inquire, file)
    if str(out) != "-":
        terminal.say(f"{_headline(verdict)} Wrote {out}.")
    raise typer.Exit(verdict.verdict != "held")
