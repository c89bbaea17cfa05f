"""Runs a kubeconfig's credential plugin, such as `aws eks get-token`."""

import asyncio
import os
import sys
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.kubeconfig import Choice, Exec
from streamer.sources.kube.kuberc import require_allowed
from streamer.tasks import waiting

_TIMEOUT = 60  # seconds
_LOGIN_TIMEOUT = 600  # seconds


class Granted(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(Struct, rename="camel"):
    api_version: str
    status: Granted


def _cluster_info(choice: Choice, authority: bytes) -> dict[str, Any]:
    cluster = choice.cluster
    extensions = {extension.get("name"): extension.get("extension") for extension in cluster.extensions}
    known = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
    }
    config = extensions.get("client.authentication.k8s.io/exec")
    return {key: value for key, value in known.items() if value} | {"config": config}


async def run(plugin: Exec, choice: Choice, authority: bytes) -> Granted:
    name = f"the credential plugin {plugin.command}"
    command = str(choice.user_file.parent / plugin.command) if os.sep in plugin.command else plugin.command
    require_allowed(command)
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ApiError(0, f"{name} has interactiveMode Always, and there is no terminal")
    spec = {"interactive": interactive} | (
        {"cluster": _cluster_info(choice, authority)} if plugin.provide_cluster_info else {}
    )
    request = msgspec.json.encode({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    added = {pair.get("name", ""): pair.get("value", "") for pair in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            command,
            *plugin.args,
            env=os.environ | added | {"KUBERNETES_EXEC_INFO": request.decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if sys.stderr.isatty() else asyncio.subprocess.DEVNULL,  # it may hold secrets: not for a log
        )
    except (OSError, ValueError) as error:
        raise ApiError(0, f"cannot run {name}: {error}. {plugin.install_hint}".rstrip(". \n")) from None
    try:
        with waiting(name):
            output, _ = await asyncio.wait_for(process.communicate(), _LOGIN_TIMEOUT if interactive else _TIMEOUT)
    except TimeoutError:
        raise ApiError(0, f"{name} did not finish in time") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise ApiError(0, f"{name} exited with status {process.returncode}; run it by hand to see why")
    try:
        answer = msgspec.json.decode(output, type=_Answer)
    except ValueError:
        raise ApiError(0, f"{name} printed no ExecCredential") from None
    if answer.api_version != plugin.api_version:
        raise ApiError(0, f"{name} answered in {answer.api_version}, and the kubeconfig asks for {plugin.api_version}")
    if not answer.status.token and not (answer.status.client_certificate_data and answer.status.client_key_data):
        raise ApiError(0, f"{name} gave neither a token nor a certificate with its key")
    return answer.status
