"""Lines of a policy file. A name from the cluster stays a name: no pattern, variable or YAML of its own."""

import glob
import json
import re
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import asdict, astuple, fields

from streamer.engine.judging.subjects import target_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import Pod
from streamer.model.owners import lasting_workload, workload_name
from streamer.model.settings import Settings
from streamer.model.violations import Violation

_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][a-z0-9-]*")


def scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text.replace("${", "$${"))


def entry(**keys: str) -> str:
    return "- {" + ", ".join(f"{key}: {scalar(value)}" for key, value in keys.items() if value) + "}"


def _stated(value: Any) -> Any:
    """Turns settings into plain data, without the keys that are at their defaults."""
    if isinstance(value, Struct):
        defaults = {key.name: key.default for key in fields(value)}
        return {key: _stated(inner) for key, inner in asdict(value).items() if inner != defaults[key] and inner != {}}
    if isinstance(value, dict):
        return {key: _stated(inner) for key, inner in value.items()}
    if isinstance(value, tuple):
        return list(map(_stated, value))
    return value.replace("${", "$${") if isinstance(value, str) else value


def whole_policy(settings: Settings) -> str:
    """Writes the settings as a file that loads as the same settings."""
    stated = {"masters": settings.masters} | _stated(settings)
    return yaml.safe_dump(stated, sort_keys=False, width=120)


def exception_for(violation: Violation, state: ClusterState, reason: str = "say why") -> str:
    """Writes the narrowest exception for a violation that will still match after its pod is made again."""
    kind, namespace, name, node = astuple(target_of(violation))
    obj = state.objects[kind].get((namespace, name))
    workload = "/".join(lasting_workload(obj)) if isinstance(obj, Pod) and obj.owner else workload_name(obj)
    return entry(
        rule=violation.rule,
        namespace=glob.escape(namespace),
        workload=glob.escape(workload),
        name="" if workload or kind == "Node" else glob.escape(name),
        node=glob.escape(node) if kind == "Node" else "",
        reason=reason,
    )
