"""Finds the cluster and the user that kubectl would, in the same files."""

import os
from base64 import b64decode
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml
from msgspec import Struct, field

from streamer.sources.kube.errors import ApiError

_T = TypeVar("_T")


class _Entry(Struct, rename="kebab"):
    pass


class Cluster(_Entry):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[dict[str, str]] = []
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"
    install_hint: str = ""


class AuthProvider(_Entry):
    name: str
    config: dict[str, str] = {}


class User(_Entry):
    token: str = ""
    token_file: str = field(name="tokenFile", default="")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(name="as", default="")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(_Entry):
    cluster: str = ""
    user: str = ""


class Choice(NamedTuple):
    """A context's cluster and user. Each entry comes with its file, since its relative paths start there."""

    context: str
    cluster: Cluster
    cluster_file: Path
    user: User
    user_name: str
    user_file: Path


def files(explicit: Path | None) -> list[Path]:
    if explicit and explicit.exists():
        return [explicit]
    names = str(explicit or os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return [Path(name).expanduser() for name in names if name]


def read(file: Path) -> dict[str, Any]:
    try:
        document = yaml.load(file.read_bytes(), yaml.CSafeLoader) or {}
    except OSError as error:
        raise ApiError(0, f"cannot read {file}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError):  # its text can quote a token
        raise ApiError(0, f"{file} is not valid YAML") from None
    if not isinstance(document, dict):
        raise ApiError(0, f"{file} is no kubeconfig")
    return document


def entries(document: dict[str, Any], section: str, name: str) -> list[dict[str, Any]]:
    listed = document.get(f"{section}s")
    named = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    return [item.get(section) or {} for item in named if str(item.get("name")) == name]


def _without_nulls(value: Any) -> Any:
    return {k: _without_nulls(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value


def _first(documents: dict[Path, dict[str, Any]], section: str, name: str, shape: type[_T]) -> tuple[_T, Path] | None:
    """Finds an entry, and the first file to name it. That file supplies all of it."""
    for file, document in documents.items():
        for entry in entries(document, section, name):
            try:
                return msgspec.convert(_without_nulls(entry), shape), file.absolute()
            except msgspec.ValidationError as error:
                raise ApiError(0, f"{section} {name} in {file} is not usable: {error}") from None
    return None


def choose(paths: list[Path], context: str | None) -> Choice | None:
    """Returns the context's cluster and user, or None if the files are absent or empty."""
    documents = {path: document for path in paths if path.exists() and (document := read(path))}
    if not documents:
        return None
    where = os.pathsep.join(map(str, documents))
    context = context or next((str(d["current-context"]) for d in documents.values() if d.get("current-context")), "")
    if not context:
        raise ApiError(0, f"{where} sets no current-context")
    if (found := _first(documents, "context", context, _Context)) is None:
        raise ApiError(0, f"{where} has no context named {context}")
    names, file = found
    cluster = _first(documents, "cluster", names.cluster, Cluster)
    if cluster is None or not cluster[0].server:
        raise ApiError(0, f"{where} has no server for cluster {names.cluster}, which context {context} names")
    user, user_file = _first(documents, "user", names.user, User) or (User(), file)
    return Choice(context, *cluster, user, names.user, user_file)


def content(data: str, path: str, file: Path) -> bytes:
    """Returns a certificate or a key, which a kubeconfig either holds or names."""
    try:
        return b64decode(data) if data else (file.parent / path).read_bytes() if path else b""
    except OSError as error:
        raise ApiError(0, f"cannot read {file.parent / path}: {error.strerror}") from None
    except ValueError:
        raise ApiError(0, f"a certificate or key in {file} is not base64") from None
