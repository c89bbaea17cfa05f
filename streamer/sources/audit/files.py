"""Audit events from files and folders, as the API server or a platform's tools have written them."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from streamer.model.errors import StreamerError
from streamer.model.events import Audited
from streamer.sources import files, yaml_text
from streamer.sources.audit.events import DAMAGED, EVENTS, AuditReader

_INDENTED = re.compile(rb"\s*(\[|\{\s*\n)")  # JSON that is not a line for each event
_YAML = re.compile(rb"\s*(---|insertId:)")  # what `gcloud logging read` prints unless told otherwise
_LIKELY = re.compile(r"audit|\.(log|json)[^/]*$")
_JOINED = re.compile(rb'(?<=\})(?=\{"messageType")')  # Firehose writes to S3 with nothing between its records


def _inside(folder: Path) -> list[Path]:
    """The files that are named like audit logs or, if none is, all."""
    every = sorted(Path(root, name) for root, _, names in os.walk(folder) for name in names)
    named = [path for path in every if _LIKELY.search(str(path.relative_to(folder)))]
    return named or [path for path in every if path.name != "aws-logs-write-test"]


def read_writes(reader: AuditReader, paths: Sequence[Path]) -> Iterator[Audited]:
    for path in paths:
        before = reader.tally[EVENTS]
        damaged = reader.tally[DAMAGED]
        for file in _inside(path) if path.is_dir() else [path]:
            with files.open_file(file) as stream:
                try:
                    yield from _read(reader, files.unpacked(stream, str(file)), str(file))  # Firehose can gzip twice
                except (yaml_text.BadYaml, *files.DAMAGED):
                    reader.tally[DAMAGED] += 1
        if reader.tally[EVENTS] == before:
            why = ", or its JSON is damaged or cut off" if reader.tally[DAMAGED] > damaged else ""
            raise StreamerError(
                f"{path} is no API server audit log: no audit event was found in it{why}. It is the file named by "
                "--audit-log-path; docs/audit.md says how to get it from OpenShift, EKS, GKE and AKS."
            )


def _read(reader: AuditReader, stream: io.BufferedReader, name: str) -> Iterator[Audited]:
    head = stream.peek(64)
    if _YAML.match(head):
        yield from reader.each(msgspec.json.encode(node.value) for node in yaml_text.nodes(stream))
        return
    if _INDENTED.match(head):
        yield from reader.document(files.read_whole(stream, name))
        return
    rest = b""
    try:
        for chunk in iter(partial(stream.read1, files.MIB // 4), b""):
            block, newline, tail = chunk.rpartition(b"\n")
            if newline:
                yield from reader.lines(rest + block)
            rest = tail if newline else rest + tail
            if rest.startswith(b'{"messageType"'):
                *whole, rest = _JOINED.split(rest)
                yield from reader.each(whole)
            if len(rest) > files.MAX_LINE:
                raise files.TooLarge(f"{name} has a line longer than the limit of 16 MiB. Indent it, as with `jq .`.")
    except files.DAMAGED:
        reader.tally[DAMAGED] += 1
    yield from reader.lines(rest)
