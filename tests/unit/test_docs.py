"""The manual names everything that there is, and its examples and links work."""

import re
from typing import get_args

import pytest
import typer
import yaml
from prometheus_client import Counter, Gauge

from streamer import config
from streamer.cli import app
from streamer.runtime import metrics
from tests.lab.processes import streamer
from tests.lab.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = {page.name: page.read_text() for page in PAGES}


def test_every_configuration_key_is_described():
    keys = {key for part in config.schema()["$defs"].values() for key in part.get("properties", ())}
    described = set(re.findall(r"[`.](\w+)(?=[`.])", TEXT["configuration.md"] + TEXT["sinks.md"] + TEXT["policy.md"]))
    assert keys - described == set()


def test_every_command_and_metric_is_described():
    names = [
        metric.name
        for value in vars(metrics).values()
        if isinstance(value, Counter | Gauge)
        for metric in value.describe()
    ]
    assert names and [name for name in names if name not in TEXT["operating.md"]] == []
    commands = [command.callback.__name__ for command in app.registered_commands]
    assert [name for name in commands if f"streamer {name}" not in "".join(TEXT.values())] == []


def test_every_example_configuration_loads(write, monkeypatch):
    examples = re.findall(r"```yaml\n(.*?)```", "".join(TEXT.values()), re.DOTALL)
    assert len(examples) > 3
    for example in examples:
        for name in re.findall(r"\$\{(\w+)\}", example):
            monkeypatch.setenv(name, "https://example.test/hook")
        chart_config = yaml.safe_load(example).get("config")
        assert (
            config.load_config(write("config.yaml", chart_config or example), *get_args(config.Use)) != config.Config()
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_help_lists_every_command_once_and_cuts_no_summary_short():
    text = streamer("--help").stdout
    listed = re.findall(r"^  ([a-z]+) {2,}[A-Z]", text, re.MULTILINE)
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
    assert "...\n" not in text.partition("\n")[2]
