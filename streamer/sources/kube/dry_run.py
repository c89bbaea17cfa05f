"""Asks the API server what admission makes of each new pod, by creating it as a dry run."""

from typing import Any

import msgspec

from streamer.model.errors import StreamerError
from streamer.model.objects import Pod, StatefulSet
from streamer.model.snapshot import Key, Manifests, Tried
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.server import ApiServer
from streamer.sources.trim import DECODERS
from streamer.sources.trim.events import refusal_text


def _pod_of(key: Key, manifests: Manifests) -> dict[str, Any]:
    template = msgspec.json.decode(manifests.whole_templates[key]) or {}
    metadata = {
        name: value for name, value in (template.get("metadata") or {}).items() if name in ("labels", "annotations")
    }
    spec = template.get("spec") or {}
    workload = manifests.objects.get(key)
    if isinstance(workload, StatefulSet):  # its controller adds these
        claims = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in workload.claim_templates]
        spec["volumes"] = [*(spec.get("volumes") or ()), *claims]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"generateName": f"{key[2][:50]}-"}, "spec": spec}


def _tried(error: ApiError, manifests: Manifests) -> Tried:
    if error.status in (0, 401, 429) or "cannot create resource" in str(error):
        raise StreamerError(f"--server-dry-run needs the right to create pods, and the API server said: {error}")
    said = refusal_text(error.message)
    # A rollout frees quota as it goes, and the manifests may bring what is missing. The model judges those.
    brought = "not found" in said or "no PriorityClass" in said
    brings = {*manifests.not_judged, *(kind for kind, _, _ in manifests.objects)}
    if (
        "exceeded quota" in said
        or error.status == 404
        or (brought and brings & {"ServiceAccount", "PriorityClass", "RuntimeClass"})
    ):
        return Tried(inconclusive=said)
    return Tried(refusal=said)


async def try_pods(server: ApiServer, manifests: Manifests) -> dict[Key, Tried]:
    found = {}
    async with server.connect() as connection:
        for key in manifests.whole_templates:
            try:
                pod = DECODERS["Pod"].decode(await connection.try_pod(key[1], _pod_of(key, manifests))).trim()
                assert isinstance(pod, Pod)
                found[key] = Tried(pod)
            except ApiError as error:
                found[key] = _tried(error, manifests)
    return found
