"""The configuration file: one YAML document, all of it optional, with no unknown key."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from streamer.config import mistakes
from streamer.config.mistakes import did_you_mean
from streamer.config.sections import ClusterSettings, Config, WithoutPolicy
from streamer.model.errors import StreamerError
from streamer.model.secrets import Secret
from streamer.model.settings import HOUSE, Settings
from streamer.model.text import some
from streamer.sources import files, yaml_text

__all__ = ["Config", "Use", "did_you_mean", "load_config", "schema"]
MAX_CONFIG = files.MIB
_REFERENCE = re.compile(r"\$(\$?)\{(file:)?([^${}]*)\}")
Use = Literal["log", "watching", "sending", "web"]
_USED_FOR: dict[str, Use] = {
    "log": "log",
    "audit": "watching",
    "sinks": "sending",
    "heartbeat": "sending",
    "web": "web",
}
_ADVICE = {
    "Expected `bool`": "write true or false",
    "at `rules[...]`": "a rule is set like this: pod-on-master: {enabled: false}",
    "did not find expected ','": 'between braces or brackets, a "${NAME}" needs its quotes',
    "'^[^=:]+$'": "give the taint's key alone, without value or effect",
}


def _resolve(reference: re.Match[str]) -> str:
    escaped, is_file, name = reference.groups()
    if escaped:
        return reference[0][1:]
    if is_file:
        try:
            with files.open_file(name) as stream:
                content = stream.read(MAX_CONFIG).decode().strip()
        except StreamerError as error:
            raise ValueError(str(error).replace("Cannot", "cannot", 1).rstrip(".")) from None
        if not content:
            raise ValueError(f"{name} is empty, as after a write that failed")
        return content
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set")
    return os.environ[name].strip()


def _expand(value: Any) -> Any:
    """Fills in `${…}` after parsing, so that a secret cannot change the structure. An empty key counts as absent."""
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
    names = [{"enum": list(mistakes.settable_rules())}, {"pattern": f"^{HOUSE}"}]
    for section in ("Config", "ClusterSettings"):
        whole["$defs"][section]["properties"]["rules"]["propertyNames"] = {"anyOf": names}
    return whole


def _hint(problem: str) -> str:
    keys = [item for part in schema()["$defs"].values() for item in part.get("properties", {}).items()]
    if unknown := re.match(r"unknown key `(.*?)`", problem):
        return did_you_mean(unknown[1], [key for key, _ in keys if key != unknown[1]])
    if wrong := re.fullmatch(r"Invalid (?:enum )?value .* - at `(?:.*\.)?(\w+)`", problem):
        forms = [form for key, shape in keys if key == wrong[1] for form in shape.get("anyOf", [shape])]
        return f" (one of: {some({str(value) for form in forms for value in form.get('enum', ())}, 10)})"
    return next((f" ({advice})" for sign, advice in _ADVICE.items() if sign in problem), "")


class _Mistake(ValueError):
    def __init__(self, path: mistakes.Path, text: str) -> None:
        super().__init__(text)
        self.path = path


def _convert(document: Any, shape: Any, under: mistakes.Path = ()) -> Any:
    try:
        return msgspec.convert(document, shape, strict=False, dec_hook=_secret)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "unknown key").replace("`$.", "`")
        text, _, where = problem.partition(" - at `")
        steps = [int(step) if step.isdecimal() else step for step in re.findall(r"\w+", where.partition("[...]")[0])]
        unknown = re.findall(r"^unknown key `(.*?)`", text)
        raise _Mistake((*under, *steps, *unknown), text + _hint(problem)) from None


def _config(document: Any, uses: tuple[Use, ...]) -> Config:
    if not isinstance(document, dict):
        raise ValueError("it must be a mapping of keys to values")
    used = _expand({key: value for key, value in document.items() if key not in _USED_FOR or _USED_FOR[key] in uses})
    # One by one first, since msgspec does not say under which key of a mapping it has failed.
    for pattern, own in used["clusters"].items() if isinstance(used.get("clusters"), dict) else ():
        _convert(own, ClusterSettings, ("clusters", pattern))
    config: Config = _convert(
        used, Config if used.keys() & {"clusters", *Settings.__struct_fields__} else WithoutPolicy
    )
    for path, text in mistakes.mistakes(config):
        raise _Mistake(path, text)
    return config


def load_config(path: Path | None, *uses: Use) -> Config:
    """Reads and checks the configuration file.

    A section that can hold secrets is read only for its use, so that no command needs another's.
    """
    if path is None:
        return WithoutPolicy()
    lines = yaml_text.Lines()
    where = ""
    try:
        with files.open_file(path) as stream:
            data = stream.read(MAX_CONFIG + 1)
        if len(data) > MAX_CONFIG:
            raise ValueError("it is larger than the limit of 1 MiB")
        documents = list(yaml_text.documents(data, lines))
        if not documents and b"#" not in data:
            raise ValueError("it is empty, as after a write that failed. If no settings are meant, put {} in it")
        document, *more = documents or [{}]
        if more:
            raise ValueError("it holds more than one YAML document")
        return _config(document, uses)
    except (ValueError, RecursionError, *files.DAMAGED) as error:
        problem = f"{error}{'' if isinstance(error, _Mistake) else _hint(str(error))}"
        if isinstance(error, _Mistake) and error.path:
            key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.path)[1:]
            where = f", line {lines.find(document, error.path) or 1}, at `{key}`"
        raise StreamerError(f"{path}{where}: {problem}. docs/configuration.md lists every key.") from None
