"""The files that are generated from the code. `make generate` writes them; a test fails when they drift."""

import ast
import json
import re
import textwrap
from pathlib import Path

import msgspec

from streamer import config
from streamer.formats import events, silences
from streamer.formats.changes import ChangeRecord
from streamer.formats.checkpoints import Checkpoint
from streamer.formats.events import Event
from streamer.formats.violations import Violation
from streamer.model.kinds import AUDITED_KINDS, OPTIONAL_KINDS, REQUIRED_KINDS, RESOURCES
from streamer.rules import registry
from tests.unit.rules import test_rules

ROOT = Path(__file__).resolve().parent.parent
_REMEDY = "\n\nRemedy:"
_RULES_PAGE = """# Rules

<!-- Generated from the docstrings in streamer/rules/catalogue by `make generate`. -->

A violation is one rule, one subject and one node. [How rules are judged](judging.md) defines the words used here, and
says how long a fault must last before it is reported. Each violation carries its own fix, and `streamer rules RULE`
adds the usual one to this text.
"""


def _schema(schema):
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(msgspec.to_builtins(dialect | schema), indent=2) + "\n"


def _chart_values():
    """The chart's own keys, with the configuration's schema under `config`."""

    def only(**properties):
        return {"type": "object", "additionalProperties": False, "properties": properties}

    text, flag, anything, count = (
        {"type": "string"},
        {"type": "boolean"},
        {"type": "object"},
        {"type": "integer", "minimum": 0},
    )
    texts, configuration = {"type": "array", "items": text}, config.schema()
    labels, several = {"type": "object", "additionalProperties": text}, {"type": "array", "items": anything}
    values = only(
        cluster={"type": "string", "pattern": "^([A-Za-z0-9][A-Za-z0-9._-]{0,127})?$"},
        image=only(
            repository=text | {"minLength": 1},
            tag=text,
            pullPolicy={"enum": ["Always", "IfNotPresent", "Never"]},
            pullSecrets=texts,
        ),
        config={"$ref": configuration["$ref"]},
        secretEnv=texts,
        secretFiles=texts,
        storage=only(size={"type": "string", "pattern": "^[0-9]+(Mi|Gi|Ti|M|G|T)$"}, className=text),
        kafka=only(
            brokers={"type": "array", "items": {"type": "string", "pattern": "^[^/,@ ]+:[0-9]+$"}},
            watchers=count | {"maximum": 2},
            detectors=count,
            deliverers=count,
        ),
        console=only(
            enabled=flag,
            ingress=only(host=text, className=text, tlsSecret=text, annotations=labels),
            route=only(enabled=flag, host=text),
        ),
        networkPolicy=only(enabled=flag, metricsFrom=several, consoleFrom=several, auditFrom=several, egress=several),
        serviceAccount=only(annotations=labels, labels=labels),
        podAnnotations=labels,
        podLabels=labels,
        **dict.fromkeys(["extraEnv", "extraVolumes", "extraVolumeMounts", "extraContainers"], several),
        roleResources=only(**dict.fromkeys(["run", "watch", "detect", "deliver", "serve"], anything)),
        openshift={"enum": ["auto", True, False]},
        resources=anything,
        priorityClassName=text,
        nodeSelector=anything,
        affinity=anything,
        tolerations=several,
        monitoring=only(serviceMonitor=flag, alerts=flag, dashboard=flag, labels=anything),
        **{"global": anything},  # Helm adds it to a subchart
    )
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | values | {"$defs": configuration["$defs"]}


def _by_group(kinds, subresources=False):
    groups = {}
    for kind in kinds:
        resource = RESOURCES[kind]
        groups.setdefault(resource.group, []).append(resource.plural)
        if subresources and resource.subresource:
            groups[resource.group].append(f"{resource.plural}/{resource.subresource}")
    return [(group or '""', ", ".join(plurals)) for group, plurals in groups.items()]


def _with_lists(name, **lists):
    """Returns the file, with fresh lines between each `# generated: NAME` and the `# end` after it."""

    def fill(found):
        indent, key = found[1], found[2]
        return "".join(f"{indent}{line}\n" for line in [f"# generated: {key}", *lists[key.replace(" ", "_")], "# end"])

    return re.sub(r"( *)# generated: ([a-z ]+)\n.*?# end\n", fill, (ROOT / name).read_text(), flags=re.DOTALL)


def _lists_of_kinds():
    def grants(kinds):
        verbs = "verbs: [get, list, watch]"
        return [f"- {{apiGroups: [{group}], resources: [{names}], {verbs}}}" for group, names in _by_group(kinds)]

    def audited(subresources):
        return [
            f"- {{group: {group}, resources: [{names}]}}" for group, names in _by_group(AUDITED_KINDS, subresources)
        ]

    lists = {
        "required_kinds": grants(REQUIRED_KINDS),
        "optional_kinds": grants(OPTIONAL_KINDS),
        "audited_kinds": audited(subresources=False),
        "audited_kinds_and_subresources": audited(subresources=True),
    }
    files = ("deploy/chart/templates/rbac.yaml", "deploy/audit-policy.yaml")
    return {name: _with_lists(name, **lists) for name in files}


def _sink_records():
    """The native records that a SIEM gets: each stored record, with what `sinks/documents.py` adds to it."""

    def told(stored):
        own = {"cluster", "object", *stored.__struct_fields__}
        schema = msgspec.json.schema(ChangeRecord)["$defs"]["ChangeRecord"]["properties"]
        return {key: shape for key, shape in schema.items() if key not in own}

    stored = {"violation": Violation, "change": events.Change, "refused": events.RefusedWrite, "gap": events.Gap}
    stored["silence"] = silences.SilenceChange
    references, definitions = msgspec.json.schema_components([*stored.values(), ChangeRecord])
    text, records = {"type": "string"}, {}
    for (name, kind), reference in zip(stored.items(), references, strict=False):
        added = {"type": {"const": name}, "timestamp": text | {"format": "date-time"}, "id": text, "cluster": text}
        more = {"violation": {"url": text}, "gap": {}}.get(name, told(kind))
        records[name] = {"allOf": [reference], "properties": added | more, "required": list(added)}
    return {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in records], "$defs": records | definitions}


def _known_words():
    """The words that the code compares a cluster's text with, and that `export --anonymize` so has to leave alone."""
    texts = [*registry(), "linux windows amd64 arm64"]
    for package in ("model", "policy", "scheduling", "rules", "engine", "analysis"):
        for path in (ROOT / "streamer" / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                searched = []
                if isinstance(node, ast.Compare) or (
                    isinstance(node, ast.Call)
                    and re.fullmatch(r"re\.\w+|.*\.(startswith|endswith)", ast.unparse(node.func))
                ):
                    searched = ast.walk(node)
                texts += [each.value for each in searched if isinstance(getattr(each, "value", None), str)]
                if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value.strip():
                    texts.append(node.value)
    words = {word for text in texts for word in re.findall("[A-Za-z0-9]+", text) if not word.isdecimal()}
    return textwrap.fill(" ".join(sorted(words)), 120) + "\n"


def generated():
    rules = registry().values()
    pages = "".join(f"\n## {rule.name}\n\n{rule.manual.partition(_REMEDY)[0]}\n" for rule in rules)
    return {
        "schemas/event.v1.json": _schema(msgspec.json.schema(Event)),
        "schemas/violation.v1.json": _schema(msgspec.json.schema(Violation)),
        "schemas/checkpoint.v1.json": _schema(msgspec.json.schema(Checkpoint)),
        "schemas/change.v1.json": _schema(msgspec.json.schema(ChangeRecord)),
        "schemas/sink-record.v1.json": _schema(_sink_records()),
        "streamer/query/recording/known_words.txt": _known_words(),
        "schemas/config.json": _schema(config.schema()),
        "deploy/chart/values.schema.json": json.dumps(_chart_values(), indent=2) + "\n",
        **{
            f"tests/unit/rules/snapshots/{rule.name}.txt": test_rules.snapshot(rule.name)
            for rule in rules
            if rule.checks
        },
        **_lists_of_kinds(),
        "docs/rules.md": _RULES_PAGE + pages,
    }


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(text)
