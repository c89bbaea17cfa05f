"""The configuration file: one YAML document, all of it optional, with no unknown key."""

import os
import re
from difflib import get_close_matches
from fnmatch import filter as matching
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from streamer.log.settings import LogSettings
from streamer.model.errors import StreamerError
from streamer.model.secrets import Secret, Tls
from streamer.model.settings import Section, Settings
from streamer.model.text import some
from streamer.model.violations import UNWATCHED
from streamer.rules import all_rules
from streamer.sinks.settings import AnySink, Heartbeat, Silence
from streamer.sources import files, yaml_text

MAX_CONFIG = files.MIB
_REFERENCE = re.compile(r"\$(\$?)\{(file:)?([^${}]*)\}")
Use = Literal["log", "watching", "sending"]
_USED_FOR: dict[str, Use] = {"log": "log", "audit": "watching", "sinks": "sending", "heartbeat": "sending"}
_ADVICE = {
    "Expected `bool`": "write true or false",
    "at `rules[...]`": "a rule is set like this: pod-on-master: {enabled: false}",
    "did not find expected ','": 'between braces or brackets, a "${NAME}" needs its quotes',
    "'^[^=:]+$'": "give the taint's key alone, without value or effect",
}


class AuditWebhook(Section, frozen=True, kw_only=True):
    """Callers need the `token`, or a client certificate signed by `tls.ca_file`, or both if both are set."""

    listen: str
    token: Secret | None = None
    tls: Tls | None = None
    batch_seconds: Annotated[float, Meta(ge=0, le=120)] = 30  # the API server's --audit-webhook-batch-max-wait

    def __post_init__(self) -> None:
        if not (self.token and self.token.reveal()) and not (self.tls and self.tls.ca_file):
            raise ValueError("the audit webhook needs a token, or tls.ca_file for client certificates")
        if self.tls and not self.tls.cert_file:
            raise ValueError("tls needs cert_file, the certificate that the webhook serves")


class Audit(Section, frozen=True, kw_only=True):
    files: tuple[str, ...] = ()
    webhook: AuditWebhook | None = None


class Config(Settings, frozen=True, kw_only=True):
    silences: tuple[Silence, ...] = ()
    sinks: tuple[AnySink, ...] = ()
    heartbeat: Heartbeat | None = None
    log: LogSettings = LogSettings()
    audit: Audit = Audit()
    unwatched_seconds: Annotated[float, Meta(ge=2)] = 60  # an idle watcher ticks every 10 s

    def __post_init__(self) -> None:
        known = list(all_rules())
        for name in self.rules:
            if name not in known:
                raise ValueError(f"there is no rule {name}{did_you_mean(name, known)}")
        for pattern in [*(s.rule for s in self.silences), *(rule for sink in self.sinks for rule in sink.rules)]:
            if not matching([*known, UNWATCHED], pattern):
                raise ValueError(f"no rule matches {pattern}{did_you_mean(pattern, known)}")
        names = [sink.name for sink in self.sinks]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"two sinks are named {min(twice)}, and each needs its own cursor")

    def require_sinks(self) -> None:
        if not self.sinks:
            raise StreamerError("There is nothing to deliver to. Give --config a file with a `sinks` section.")


def did_you_mean(word: str, known: list[str]) -> str:
    close = get_close_matches(word, known, 1)
    return f" (did you mean {close[0]}?)" if close else ""


def _resolve(reference: re.Match[str]) -> str:
    escaped, is_file, name = reference.groups()
    if escaped:
        return reference[0][1:]
    if is_file:
        try:
            with files.open_file(name) as stream:
                return stream.read(MAX_CONFIG).decode().strip()
        except StreamerError as error:
            raise ValueError(str(error).replace("Cannot", "cannot", 1).rstrip(".")) from None
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set")
    return os.environ[name].strip()


def _expand(value: Any) -> Any:
    """After parsing, so that a secret cannot change the document's structure. A key left empty counts as absent."""
    if isinstance(value, dict):
        if value.get("tls", {}) is None:  # except this one, which would then mean plain text
            value["tls"] = {}
        return {key: _expand(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return list(map(_expand, value))
    return _REFERENCE.sub(_resolve, value) if isinstance(value, str) else value


def _secret(_: type, value: Any) -> Secret:
    if not isinstance(value, str):
        raise TypeError("Expected `str`")
    return Secret(value)


def schema() -> dict[str, Any]:
    whole = msgspec.json.schema(Config, schema_hook=lambda _: {"type": "string"})
    whole["$defs"]["Config"]["properties"]["rules"]["propertyNames"] = {"enum": list(all_rules())}
    return whole


def _hint(problem: str) -> str:
    keys = [item for part in schema()["$defs"].values() for item in part.get("properties", {}).items()]
    if unknown := re.match(r"unknown key `(.*?)`", problem):
        return did_you_mean(unknown[1], [key for key, _ in keys if key != unknown[1]])
    if wrong := re.fullmatch(r"Invalid (?:enum )?value .* - at `(?:.*\.)?(\w+)`", problem):
        forms = [form for key, shape in keys if key == wrong[1] for form in shape.get("anyOf", [shape])]
        return f" (one of: {some({str(value) for form in forms for value in form.get('enum', ())}, 10)})"
    return next((f" ({advice})" for sign, advice in _ADVICE.items() if sign in problem), "")


def load_config(path: Path | None, *uses: Use) -> Config:
    """A section that can hold secrets is read only for its use, so that no command needs another's."""
    if path is None:
        return Config()
    try:
        with files.open_file(path) as stream:
            data = stream.read(MAX_CONFIG + 1)
        if len(data) > MAX_CONFIG:
            raise ValueError("it is larger than the limit of 1 MiB")
        document, *more = list(yaml_text.documents(data)) or [{}]
        if more:
            raise ValueError("it holds more than one YAML document")
        if isinstance(document, dict):
            document = {key: value for key, value in document.items() if key not in _USED_FOR or _USED_FOR[key] in uses}
        return msgspec.convert(_expand(document), Config, strict=False, dec_hook=_secret)
    except (ValueError, RecursionError, *files.DAMAGED) as error:
        problem = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        raise StreamerError(f"{path}: {problem}{_hint(problem)}. docs/configuration.md lists every key.") from None
