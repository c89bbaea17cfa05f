"""The commands that write a file: `report` and `export`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import say
from streamer.model.errors import StreamerError
from streamer.model.text import count

if TYPE_CHECKING:
    from streamer.query.story.what_happened import Past


@contextmanager
def writing(out: Path, *sources: str) -> Iterator[IO[bytes]]:
    """Writes to a draft beside the file and then renames it, so that a failure leaves what was there."""
    if str(out) == "-":
        yield sys.stdout.buffer
        return
    if out.exists() and not out.is_file():
        raise StreamerError(f"--out {out} is not a plain file. Give a file's name.")
    if out.exists() and any(Path(source).exists() and out.samefile(source) for source in sources):
        raise StreamerError(f"--out {out} is the source itself. Give another name.")
    draft = out.with_name(f".{out.name}.partial")
    try:
        with draft.open("wb") as file:
            if out.exists():  # it may have been made more private than a new one is
                before = out.stat()
                readers = 0o770 if before.st_gid == draft.stat().st_gid else 0o700
                draft.chmod(before.st_mode & readers)
            yield file
        draft.replace(out)
    except OSError as error:
        raise StreamerError(f"Cannot write {out}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def _wrote(out: Path, what: str, number: int, output: Output) -> None:
    if str(out) == "-":
        return
    if output is Output.jsonl:
        terminal.jsonl([{"file": str(out), f"{what}s": number}])
    else:
        say(f"Wrote {out}: {count(number, what)}.")


def report(
    out: options.Out,
    source: options.Source = None,
    since: options.Since = None,
    until: options.Until = None,
    audit_log: options.AuditLogs = None,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """One self-contained HTML file: the incidents, and a timeline."""
    from streamer.web.report import render as page

    chosen = inputs.Source(source, config, cluster, since, until)

    async def work() -> list["Past"]:
        pasts = []
        skipped = list[str]()
        async with chosen.every() as clusters:
            for recorded in clusters:
                with inputs.unless_uncovered(recorded, clusters, skipped):
                    pasts.append(await chosen.past(recorded, chosen.audit_logs(audit_log, clusters)))
                    inputs.warn_of_limits(pasts[-1].recording, len(clusters) > 1)
        return pasts

    pasts = terminal.run(work())
    with writing(out, chosen.location) as draft:
        draft.write(page(pasts).encode())
    _wrote(out, "violation", sum(len(past.cases) for past in pasts), output)


def _is_of_one_moment(source: str | None, kubeconfig: Path | None, context: str | None) -> bool:
    from streamer.query.recording.sorts_of_source import has_history

    if source is None:
        return bool(kubeconfig or context)
    if context:
        raise StreamerError("Give either a SOURCE or --context.")
    return (Path(source).is_file() or Path(source).is_dir()) and not has_history(source)


def export(
    out: options.Out,
    source: options.Source = None,
    since: options.Since = None,
    until: options.Until = None,
    anonymize: Annotated[
        bool, typer.Option("--anonymize", help="Replace names, users, addresses and messages.")
    ] = False,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """A portable slice of a log; or a live cluster or a dump, trimmed so that it holds no secret."""
    from streamer.query.recording import snapshot_file
    from streamer.query.recording.anonymize import Anonymizer, Disguise, as_it_is
    from streamer.query.recording.export import write

    if str(out) == "-" and sys.stdout.isatty():
        raise StreamerError("An export is compressed, and not for a terminal. Give --out the name of a file.")
    disguise: Disguise = Anonymizer() if anonymize else as_it_is
    if _is_of_one_moment(source, kubeconfig, context):
        if since or until:
            raise StreamerError("--since and --until need a SOURCE with a history: a log, an export or a capture.")
        paths = [source] if source else []
        snapshot = inputs.present(paths, None, config, kubeconfig, context, cluster).snapshot
        for reason in snapshot.unread:
            terminal.warn(f"{reason}.")
        with writing(out, *paths) as draft:
            written = snapshot_file.write(snapshot, draft, disguise)
        return _wrote(out, "object", written, output)
    chosen = inputs.Source(source, config, cluster, since, until)

    async def work(draft: IO[bytes]) -> int:
        async with chosen.one() as recorded, recorded.open(chosen.period) as recording:
            written = await write(recording, draft, disguise)
        inputs.warn_of_limits(recording)
        return written

    with writing(out, chosen.location) as draft:
        written = terminal.run(work(draft))
    _wrote(out, "record", written, output)
