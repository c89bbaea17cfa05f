"""The templates, with all text from a cluster escaped and made inert."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import jinja2

from streamer.model.text import clean_lines, count, shorten, some
from streamer.model.times import duration, iso
from streamer.web.shown import stage_tag


def _inert(value: Any) -> Any:
    return clean_lines(value) if type(value) is str else value


def _stamp(time: int | str) -> str:
    return (iso(time) if isinstance(time, int) else time)[:-1].replace("T", " ")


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
    environment.filters |= {"stamp": _stamp, "shorten": shorten, "number": "{:,}".format}
    return environment


def page(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def standalone_page(template: str, scripts: tuple[str, ...], **values: Any) -> str:
    """A page that loads nothing. Its style and its scripts are inside it, and its policy lets only those run."""
    inline = {"style": asset("page.css"), "script": "".join(map(asset, scripts))}
    hashes = {name: b64encode(sha256(text.encode()).digest()).decode() for name, text in inline.items()}
    return page(template, hashes=hashes, **inline, **values)
