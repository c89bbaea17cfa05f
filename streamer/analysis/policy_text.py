"""Lines of a policy file. A name from the cluster stays a name: no pattern, variable or YAML of its own."""

import glob
import json
import re

from msgspec.structs import astuple

from streamer.engine.judging.subjects import target_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import workload_name
from streamer.model.violations import Violation

_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][a-z0-9-]*")


def scalar(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else json.dumps(text.replace("${", "$${"))


def entry(**keys: str) -> str:
    return "- {" + ", ".join(f"{key}: {scalar(value)}" for key, value in keys.items() if value) + "}"


def exception_for(violation: Violation, state: ClusterState, reason: str = "say why") -> str:
    """Writes the narrowest exception for a violation that will still match after its pod is made again."""
    kind, namespace, name, node = astuple(target_of(violation))
    workload = workload_name(state.objects[kind].get((namespace, name)))
    # A CronJob names each of its Jobs after the minute.
    pattern = re.sub(r"^(Job/.*-)[0-9]{8}$", r"\1*", glob.escape(workload))
    return entry(
        rule=violation.rule,
        namespace=glob.escape(namespace),
        workload=pattern,
        name="" if workload or kind == "Node" else glob.escape(name),
        node=glob.escape(node) if kind == "Node" else "",
        reason=reason,
    )
