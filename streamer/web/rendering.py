"""The templates, with all text from a cluster escaped and made inert."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from streamer.clock import wall_clock
from streamer.model.kinds import KINDS
from streamer.model.text import clean_lines, count, shorten, some
from streamer.model.times import HOUR, MINUTE, duration, iso, millis
from streamer.web.shown import stage_tag

_DAY = 24 * HOUR


def _inert(value: Any) -> Any:
    return clean_lines(value) if type(value) is str else value


def _stamp(time: int | str) -> str:
    return (iso(time) if isinstance(time, int) else time)[:-1].replace("T", " ")


def _ago(time: int | str) -> str:
    """Words a time as an age, such as `4 min ago`. What is a week old, or lies ahead, gets its date."""
    age = wall_clock() - (time if isinstance(time, int) else millis(time))
    if not -MINUTE < age < 7 * _DAY:
        return f"{_stamp(time)[:16]} UTC"
    for length, unit in ((_DAY, "d"), (HOUR, "h"), (MINUTE, "min")):
        if age >= length:
            return f"{age // length} {unit} ago"
    return "just now"


def _prose(text: str) -> Markup:
    """Sets what a message has between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(clean_lines(text)))))


def address(cluster: str, *of_object: str | None) -> str:
    """Returns the address of a cluster's page or, given a kind, a namespace and a name, of an object's."""
    return "/clusters/" + "/".join(quote(part, safe="") for part in (cluster, *of_object) if part)


@cache
def asset(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamer.web"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {"count": count, "some": some, "iso": iso, "duration": duration, "stage_tag": stage_tag}
    environment.globals |= {"address": address, "KINDS": KINDS}
    environment.filters |= {"ago": _ago, "prose": _prose}
    environment.filters |= {"stamp": _stamp, "shorten": shorten, "number": "{:,}".format}
    return environment


def page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def standalone_page(template: str, scripts: tuple[str, ...], **values: Any) -> str:
    """A page that loads nothing. Its style and its scripts are inside it, and its policy lets only those run."""
    inline = {"style": asset("page.css"), "script": "".join(map(asset, scripts))}
    hashes = {name: b64encode(sha256(text.encode()).digest()).decode() for name, text in inline.items()}
    return page(template, hashes=hashes, **inline, **values)
