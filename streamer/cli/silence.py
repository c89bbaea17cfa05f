"""`silence`: mute chat and pagers for a while, with no restart."""

import getpass
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamer.cli import options, terminal
from streamer.cli.options import DEFAULT_LOG, Output
from streamer.cli.terminal import say
from streamer.clock import wall_clock
from streamer.model.errors import StreamerError
from streamer.model.text import count, some

if TYPE_CHECKING:
    from streamer.log.protocol import ClusterLog
    from streamer.log.silences import SilenceBook, StoredSilence
    from streamer.model.silences import Author

app = typer.Typer(help="Mute chat and pagers for a while. A SIEM still gets everything.", no_args_is_help=True)
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="Your name. Default: your login on this machine.")]


def _matcher(about: str, metavar: str = "PATTERN") -> Any:
    return typer.Option(metavar=metavar, help=about, show_default=False)


def _author(name: str | None) -> "Author":
    from streamer.model.silences import Author

    try:
        return Author(name or getpass.getuser(), self_declared=True)
    except (KeyError, OSError):
        raise StreamerError("This process has no login name. Give --by yours.") from None


@asynccontextmanager
async def _clusters(log: str, config: Path | None, wanted: list[str] | None) -> AsyncIterator[list["ClusterLog"]]:
    from streamer.config import load_config
    from streamer.log import open_log
    from streamer.query.recording.open_source import choose_clusters

    terminal.start_logging(as_json=False)
    async with aclosing(await open_log(log, load_config(config, "log").log, create=False)) as opened:
        yield await choose_clusters(opened, log, wanted or ())


async def _book(cluster: "ClusterLog") -> "SilenceBook":
    from streamer.log.silences import SilenceBook

    book = await SilenceBook(cluster.name).read(cluster)
    await book.clock.set_by(cluster)
    return book


def _tell(silences: Iterable["StoredSilence"], output: Output) -> None:
    if output is Output.jsonl:
        return terminal.jsonl(silences)
    for each in silences:
        say(f"{each.id}  {each.cluster}  {each.state}  {each}")


async def _whole_id(cluster: "ClusterLog", incident: str) -> str:
    """The id of the one incident that begins so."""
    from streamer.log import stored
    from streamer.log.protocol import ALERT_TOPICS
    from streamer.log.verdicts import everything_open

    ids = {each.incident for each in (await everything_open(cluster)).values() if each.incident.startswith(incident)}
    for topic in () if ids else ALERT_TOPICS:
        async for batch in stored.violations(cluster, topic):
            ids.update(each.incident for each in batch if each.incident.startswith(incident))
    if len(ids) != 1:
        found = f"several: {some(ids)}" if ids else "none"
        raise StreamerError(f"Of the incidents of {cluster.name}, --incident {incident} names {found}.")
    return ids.pop()


@app.command()
def add(
    lasts: Annotated[str, typer.Option("--for", metavar="DURATION", help="As 90m, 2h or 3d.")],
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why, for whoever comes next.")],
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="When it starts. Default: now.")] = None,
    rule: Annotated[str | None, _matcher("Only this rule.")] = None,
    namespace: Annotated[str | None, typer.Option("-n", "--namespace", metavar="PATTERN", help="Only there.")] = None,
    node: Annotated[str | None, _matcher("Only on this node.")] = None,
    name: Annotated[str | None, _matcher("Only the subject of this name.")] = None,
    pool: Annotated[str | None, _matcher("Only in this pool; masters is one.")] = None,
    namespace_labels: Annotated[str | None, _matcher("Only in such namespaces.", "SELECTOR")] = None,
    node_labels: Annotated[str | None, _matcher("Only on such nodes.", "SELECTOR")] = None,
    incident: Annotated[str | None, _matcher("Only this incident. The start of its id will do.", "ID")] = None,
    by: By = None,
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: Annotated[
        list[str] | None, typer.Option("--cluster", metavar="NAME", help="Repeatable. Needed if the log has several.")
    ] = None,
    output: options.Format = Output.text,
) -> None:
    """Store a silence. It mutes what matches every matcher given, within seconds."""
    from msgspec.structs import replace

    from streamer.config.silence_request import requested_silence
    from streamer.log.verdicts import everything_open

    matchers = {"rule": rule, "namespace": namespace, "node": node, "name": name, "pool": pool, "incident": incident}
    matchers |= {"namespace_labels": namespace_labels, "node_labels": node_labels}
    if empty := [key for key, value in matchers.items() if value is not None and not value.strip()]:
        raise StreamerError(f"--{empty[0].replace('_', '-')} is empty. Without it, the silence would mute far more.")
    if start is not None and not start.strip():
        raise StreamerError("--from is empty. Without it, the silence would start now.")
    keys = matchers | {"for": lasts, "reason": reason, "from": start}
    requested_silence(keys, wall_clock())  # so that a mistake is named before any log is opened

    async def work() -> None:
        async with _clusters(log, config, cluster) as clusters:
            if len(clusters) > 1 and not cluster:
                raise StreamerError(f"{log} holds several clusters. Give --cluster: {some(c.name for c in clusters)}.")
            for each in clusters:
                book = await _book(each)
                silence = requested_silence(keys, book.clock.now())
                if incident:
                    silence = replace(silence, incident=await _whole_id(each, incident))
                added = await book.add(each, silence, _author(by))
                _tell([added], output)
                if output is Output.text:
                    still_open = await everything_open(each)
                    covered = sum(map(added.silence.covers, still_open.values()))
                    say(f"It matches {covered:,} of {count(len(still_open), 'open violation')}.")

    terminal.run(work())


@app.command("list")
def list_(
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """The silences of the log that are in force, or are yet to start."""

    from streamer.log.silences import SilenceBook

    async def work() -> list["StoredSilence"]:
        async with _clusters(log, config, cluster) as clusters:
            found = []
            for each in clusters:
                book = await SilenceBook(each.name).read(each)
                found += await book.listed_by_the_log(each, everything)
        return found

    _tell(found := terminal.run(work()), output)
    if not found and output is Output.text:
        say("The log holds none. Those of a configuration file are not listed here.")


@app.command()
def end(
    id_: Annotated[str, typer.Argument(metavar="ID", help="As `silence list` shows it.")],
    by: By = None,
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    cluster: options.Clusters = None,
    output: options.Format = Output.text,
) -> None:
    """End a silence now. What it hid, and is still open, is then told."""

    async def work() -> "StoredSilence":
        async with _clusters(log, config, cluster) as clusters:
            for each in clusters:
                book = await _book(each)
                if (id_, "added") in book.changes:
                    return await book.end(each, id_, _author(by))
        raise StreamerError(f"No silence has the id {id_}. `streamer silence list` shows them.")

    _tell([terminal.run(work())], output)
