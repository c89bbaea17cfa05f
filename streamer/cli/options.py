"""The flags that commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streamer.clock import wall_clock
from streamer.model.errors import StreamerError
from streamer.model.times import parse_moment

DEFAULT_LOG = "streamer.db"


class Output(StrEnum):
    text = "text"
    jsonl = "jsonl"


class GateOutput(StrEnum):
    text = "text"
    jsonl = "jsonl"
    sarif = "sarif"
    junit = "junit"
    github = "github"

    @property
    def for_pipeline(self) -> bool:
        return self not in ("text", "jsonl")


class FailOn(StrEnum):
    info = "info"
    warning = "warning"
    critical = "critical"
    never = "never"


def _cluster(name: str | None) -> str | None:
    # It becomes part of a Kafka topic's name and of a syslog header.
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", name):
        raise StreamerError(
            f"{name!r} cannot name a cluster. Give --cluster up to 128 letters, digits, '.', '_' and '-'."
        )
    return name


def _clusters(names: list[str] | None) -> list[str] | None:
    return [name for name in names or () if _cluster(name)]


def moment(text: str | None) -> int | None:
    try:
        return None if text is None else parse_moment(text, wall_clock())
    except ValueError as error:
        raise StreamerError(str(error)) from None


ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", envvar="STREAMER_CONFIG", help="The configuration file.")
]
Kubeconfig = Annotated[
    Path | None, typer.Option("--kubeconfig", metavar="FILE", help="Default: as kubectl, or the pod's own account.")
]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context.")]
Cluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="NAME", callback=_cluster, help="The cluster's name in records and topics."),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option("--cluster", metavar="NAME", callback=_clusters, help="Repeatable. Default: all that the log holds."),
]
LogLocation = Annotated[
    str, typer.Option("--log", metavar="PATH|kafka://HOST:PORT", envvar="STREAMER_LOG", help="Where the log is kept.")
]
Format = Annotated[Output, typer.Option("-o", "--output", help="Text for people, or one JSON object a line.")]
GateFormat = Annotated[
    GateOutput, typer.Option("-o", "--output", help="Text for people, one JSON object a line, or a pipeline's form.")
]
Threshold = Annotated[FailOn, typer.Option("--fail-on", help="Exit 1 at this severity or above.")]
Everything = Annotated[bool, typer.Option("--all", help="In text, show infos too, and every one of alike findings.")]
Listen = Annotated[
    str | None, typer.Option("--listen", metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics.")
]
Web = Annotated[str | None, typer.Option("--web", metavar="HOST:PORT", help="Serve the console too.")]
AuditLogs = Annotated[
    list[Path] | None,
    typer.Option(
        "--audit-log", metavar="PATH", help="The API server's audit log, to name who made each change. Repeatable."
    ),
]
Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="Dumps: files, folders, archives, or - for standard input; or one SOURCE. Default: the live cluster.",
    ),
]
Source = Annotated[
    str | None,
    typer.Argument(
        metavar="[SOURCE]",
        help="A log (a SQLite path or kafka://HOST:PORT), an export, or a watch capture. Default: STREAMER_LOG, or "
        "./streamer.db.",
    ),
]
At = Annotated[
    str | None,
    typer.Option("--at", metavar="TIME", help="Judge a SOURCE as it was then. A time, or an age such as 6h."),
]
Since = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help="As 2027-03-01T10:00:00Z, or an age such as 6h.")
]
Until = Annotated[str | None, typer.Option("--until", metavar="TIME", help="As --since.")]
Out = Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write, or - for standard output.")]
Namespace = Annotated[
    str | None,
    typer.Option("-n", "--namespace", metavar="NAME", help="For a target that names none. Default: default."),
]
