"""What a pull request holds: files, folders, or the output of `helm template` or `kustomize build`."""

import io
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec

from streamer.model.errors import StreamerError
from streamer.model.kinds import KINDS
from streamer.model.snapshot import Manifests, Origin
from streamer.sources import files
from streamer.sources.dumps import DAMAGE, why_damaged
from streamer.sources.dumps.archives import in_archive, in_folder
from streamer.sources.dumps.documents import entry_of
from streamer.sources.dumps.layouts import is_data
from streamer.sources.dumps.splitting import End, Item, split
from streamer.sources.trim import RawDeployment

# Kinds that make pods and are not watched. Each holds its template as a Deployment does.
_MAKE_PODS = ("Job", "CronJob", "ReplicaSet", "ReplicationController", "DeploymentConfig", "Rollout")


def _letters(kind: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind))).lower()


_BY_LETTERS = {_letters(kind): kind for kind in (*KINDS, *_MAKE_PODS)}


def _files(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    def opened(members: Any) -> Iterator[tuple[str, IO[bytes]]]:
        for name, opener in members:
            if is_data(name):
                with opener() as member:
                    yield str(Path(path, name)), files.as_utf8(files.unpacked(io.BufferedReader(member), name))

    if Path(path).is_dir():
        yield from opened(in_folder(Path(path)))
        return
    with files.open_file(path) as stream:
        members = in_archive(stream, path)
        yield from opened(members) if members else [(path, stream)]


def _documents(stream: IO[bytes], name: str) -> Iterator[tuple[dict[str, Any], int]]:
    pending: list[Item] = []
    for part in split(stream, name):
        if not isinstance(part, End):
            pending.append(part)
            continue
        member = (part.kind or "").removesuffix("List") if part.is_list else None
        for item in pending:
            if isinstance(raw := msgspec.json.decode(item.data), dict) and (raw.get("kind") or member):
                yield {"kind": member} | raw, item.line
        pending = []


def _add(manifests: Manifests, raw: dict[str, Any], origin: Origin, namespace: str | None) -> None:
    kind, metadata, spec = str(raw["kind"]), raw.get("metadata"), raw.get("spec")
    if isinstance(metadata, dict):
        metadata["namespace"] = metadata.get("namespace") or namespace
        if not metadata.get("name"):
            stem = str(metadata.get("generateName") or "").rstrip("-")
            taken = (kind, str(metadata["namespace"] or "default"), stem) in manifests.origins
            metadata["name"] = f"{stem}-{len(manifests.origins)}" if stem and taken else stem
    if kind == "CronJob" and isinstance(spec, dict) and isinstance(spec.get("jobTemplate"), dict):
        spec = spec["jobTemplate"].get("spec")
    if kind in _MAKE_PODS and isinstance(spec, dict) and "template" in spec:
        alike = msgspec.json.encode(
            {"kind": "Deployment", "metadata": metadata, "spec": {"template": spec["template"]}}
        )
        made = msgspec.json.decode(alike, type=RawDeployment, strict=False).trim()
        key = (kind, made.namespace, made.name)
        manifests.templates[key], manifests.origins[key] = made.placement, origin
    elif entry := entry_of(Item(msgspec.json.encode(raw), origin.line)):
        key = (entry.object.kind, entry.object.namespace, entry.object.name)
        manifests.objects[key], manifests.origins[key] = entry.object, origin
    elif kind not in _BY_LETTERS.values() and (meant := _BY_LETTERS.get(_letters(kind))):
        raise ValueError(f"its kind is {kind[:50]!r}, and must be spelled {meant}")  # skipping it would pass the gate
    elif kind in KINDS and "." not in str(raw.get("apiVersion")):  # with a dot, it is somebody else's kind
        raise ValueError(f"a {kind} cannot have the apiVersion {str(raw.get('apiVersion'))[:50]!r}")
    else:
        manifests.skipped[kind[:100]] = manifests.skipped.get(kind[:100], 0) + 1


def read_manifests(paths: Sequence[str], namespace: str | None) -> Manifests:
    """`namespace` is for those that name none."""
    manifests, where = Manifests(), ""
    try:
        for where in paths:
            for name, stream in _files(where):
                where = name
                for raw, line in _documents(stream, name):
                    where = f"{name}, line {line},"
                    _add(manifests, raw, Origin(name, line), namespace)
                    where = name
    except DAMAGE as error:
        raise StreamerError(
            f"{'Standard input' if where == '-' else where} is damaged, or is no manifest: {why_damaged(error)}. "
            "Render a chart or an overlay first, with `helm template` or `kustomize build`."
        ) from None
    if not (manifests.origins or manifests.skipped):
        # As when the command ahead of us in a pipe has failed: that must not pass the gate.
        given = ", ".join("standard input" if path == "-" else path for path in paths)
        raise StreamerError(f"Found no Kubernetes object in {given}.")
    return manifests
