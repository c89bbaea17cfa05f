"""The `credentialPluginPolicy` of kubectl's preferences file, which says which credential plugins may run."""

import os
import shutil
from pathlib import Path

import msgspec
from msgspec import Struct

from streamer.sources.kube import kubeconfig
from streamer.sources.kube.errors import ApiError


class _Allowed(Struct):
    command: str = ""
    name: str = ""  # what kubectl 1.35 called it


class _Preference(Struct, rename="camel"):
    credential_plugin_policy: str | None = None
    credential_plugin_allowlist: list[_Allowed] | None = None


def _file() -> Path | None:
    named = os.environ.get("KUBERC", "")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        return None
    default = Path("~/.kube/kuberc").expanduser()
    return Path(named) if named else default if default.exists() else None


def require_allowed(command: str) -> None:
    """Raises ApiError if kubectl would refuse to run the plugin. A policy that cannot be read allows nothing."""
    if (file := _file()) is None:
        return
    try:
        preference = msgspec.convert(kubeconfig.read(file), _Preference)
    except msgspec.ValidationError as error:
        raise ApiError(0, f"{file} is no kuberc: {error}") from None
    policy = preference.credential_plugin_policy
    listed = preference.credential_plugin_allowlist or []
    if policy in (None, "", "AllowAll") and not listed:
        return
    if policy == "Allowlist":
        allowed = {os.path.normpath(each.command or each.name) for each in listed}
        found = shutil.which(command)
        if os.path.normpath(command) in allowed or (found and found in map(shutil.which, allowed)):
            return
    elif policy != "DenyAll":
        raise ApiError(0, f"{file} needs a credentialPluginPolicy of DenyAll, AllowAll or, with a list, Allowlist")
    raise ApiError(0, f"the credentialPluginPolicy in {file} does not allow the credential plugin {command}")
