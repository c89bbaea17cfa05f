"""What a pull request holds: files, folders, or the output of `helm template` or `kustomize build`."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from streamer.model.errors import StreamerError
from streamer.model.kinds import KINDS, refuse_misspelling
from streamer.model.objects import Deployment
from streamer.model.snapshot import Key, Manifests, Origin
from streamer.sources import files
from streamer.sources.dumps import DAMAGE, why_damaged
from streamer.sources.dumps.archives import in_archive, in_folder
from streamer.sources.dumps.documents import entry_of
from streamer.sources.dumps.layouts import is_data
from streamer.sources.dumps.splitting import End, Item, split
from streamer.sources.trim.workloads import RawDeployment

# Some kinds that make pods and are not watched. Any other with a pod template at `spec.template` is read too.
_MAKE_PODS = ("Job", "ReplicaSet", "ReplicationController", "DeploymentConfig", "Rollout")
_PLACEMENT_KEYS = ("tolerations", "nodeSelector", "affinity", "topologySpreadConstraints")
_STRATEGIES = {"Rolling": "RollingUpdate", "RollingUpdate": "RollingUpdate", "Recreate": "Recreate"}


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
            if isinstance(raw := msgspec.json.decode(item.data), dict) and raw:
                yield from ((each, item.line) for each in _members({"kind": member} | raw))
        pending = []


def _members(raw: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the object itself or, if it is a List, whatever that holds at any depth."""
    kind = str(raw["kind"] or "")
    if not kind.endswith("List") or "items" not in raw:
        yield raw
        return
    if not isinstance(raw["items"] or [], list):
        raise ValueError(f"the items of a {kind[:50]} must be a list")
    for item in raw["items"] or ():
        if isinstance(item, dict):
            yield from _members({"kind": kind.removesuffix("List")} | item)


def _has_pod_template(kind: str, spec: Any) -> bool:
    template = spec.get("template") if isinstance(spec, dict) else None
    pod_spec = template.get("spec") if isinstance(template, dict) else None
    return isinstance(pod_spec, dict) and (kind in _MAKE_PODS or "containers" in pod_spec)


def _rollout_strategy(kind: str, given: Any) -> dict[str, Any]:
    """Spells another kind's strategy as a Deployment's. Jobs, and kinds that are not known, keep no old pod."""
    given = given if isinstance(given, dict) else {}
    if kind not in ("Rollout", "DeploymentConfig"):
        return {"type": "Recreate"}
    if "blueGreen" in given:
        return {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}
    limits = given.get("canary") or given.get("rollingParams")
    return {"type": _STRATEGIES.get(str(given.get("type"))), "rollingUpdate": limits}


def _as_deployment(kind: str, metadata: Any, spec: dict[str, Any]) -> Deployment:
    own = {
        "template": spec["template"],
        "replicas": spec.get("replicas"),
        "strategy": _rollout_strategy(kind, spec.get("strategy")),
    }
    if kind == "Job":
        own |= {"parallelism": spec.get("parallelism"), "completions": spec.get("completions")}
    alike = msgspec.json.encode({"kind": "Deployment", "metadata": metadata, "spec": own})
    raw = msgspec.json.decode(alike, type=RawDeployment, strict=False)
    return replace(raw.trim(), replicas=raw.spec.pods_of_a_job()) if kind == "Job" else raw.trim()


def _placement_keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key in _PLACEMENT_KEYS if value.get(key))
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _placement_keys(inner)


def _add(manifests: Manifests, raw: dict[str, Any], origin: Origin, namespace: str | None) -> None:
    kind = str(raw["kind"] or "")
    metadata = raw.get("metadata")
    spec = raw.get("spec")
    if not kind:
        raise ValueError("it has no `kind`, so kubectl would refuse it too")
    if kind == "Template" and "objects" in raw:
        raise StreamerError(
            f"{origin.file}, line {origin.line}, is an OpenShift Template, whose parameters are yet to be filled in. "
            "Render it first: oc process -f FILE | streamer whatif -f -"
        )
    if isinstance(metadata, dict):
        metadata["namespace"] = metadata.get("namespace") or namespace
        if not metadata.get("name"):
            stem = str(metadata.get("generateName") or "").rstrip("-")
            taken = (kind, str(metadata["namespace"] or "default"), stem) in manifests.origins
            metadata["name"] = f"{stem}-{len(manifests.origins)}" if stem and taken else stem
    refuse_misspelling(kind, str(raw.get("apiVersion") or ""), (*KINDS, *_MAKE_PODS))
    if entry := entry_of(Item(msgspec.json.encode(raw), origin.line)):
        key: Key = (entry.object.kind, entry.object.namespace, entry.object.name)
        manifests.objects[key] = entry.object
        manifests.origins[key] = origin
        if entry.template is not None:
            manifests.whole_templates[key] = entry.template
        elif kind == "Pod":
            manifests.whole_templates[key] = msgspec.json.encode({"metadata": metadata, "spec": spec})
    elif kind in KINDS and "." not in str(raw.get("apiVersion")):  # with a dot, it is somebody else's kind
        raise ValueError(f"a {kind} cannot have the apiVersion {str(raw.get('apiVersion'))[:50]!r}")
    elif isinstance(spec, dict) and _has_pod_template(kind, spec):
        made = _as_deployment(kind, metadata, spec)
        if kind in KINDS:  # as OpenKruise's StatefulSet, which must not pass for ours
            kind = f"{kind}.{str(raw['apiVersion']).partition('/')[0]}"
        key = (kind[:100], made.namespace, made.name)
        manifests.templates[key] = made
        manifests.origins[key] = origin
        manifests.whole_templates[key] = msgspec.json.encode(spec["template"])
    else:
        manifests.not_judged[kind[:100]] = manifests.not_judged.get(kind[:100], 0) + 1
        if kind != "CustomResourceDefinition" and (keys := set(_placement_keys(raw))):
            manifests.placement_keys.setdefault(kind[:100], set()).update(keys)


def read_manifests(paths: Sequence[str], namespace: str | None) -> Manifests:
    """Reads the objects in these paths. `namespace` is for those that name none."""
    manifests = Manifests()
    where = ""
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
    if not (manifests.origins or manifests.not_judged):
        # As when the command ahead of us in a pipe has failed: that must not pass the gate.
        given = ", ".join("standard input" if path == "-" else path for path in paths)
        raise StreamerError(f"Found no Kubernetes object in {given}.")
    return manifests
