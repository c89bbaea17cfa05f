"""Writing to standard output and standard error. All text is made inert on its way out."""

import faulthandler
import shutil
import signal
import sys
import textwrap
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import typer

from streamer.model.errors import StreamerError
from streamer.model.text import clean, no_workflow_command
from streamer.model.violations import Violation

COLOURS = {"critical": "red", "warning": "yellow", "info": "blue", "resolved": "green", "attributed": "cyan"}
_SILENT_START = 30  # seconds
_T = TypeVar("_T")


def styled(text: str, colour: str | None = None) -> str:
    return typer.style(clean(text), fg=COLOURS.get(colour or ""), bold=True)


def say(text: str = "", heading: str = "") -> None:
    """Prints cleaned text after a heading that `styled` has made."""
    typer.echo(no_workflow_command(heading + clean(text)))


def field(label: str, lines: Iterable[str], *, width: int = 7, wrap: bool = True) -> None:
    """Prints lines beside a label. Turn `wrap` off for commands, so that they can be pasted."""
    columns = min(shutil.get_terminal_size((120, 0)).columns, 120) - width - 2
    for line in map(clean, lines):
        for piece in (
            textwrap.wrap(line, max(columns, 40), break_long_words=False, break_on_hyphens=False) if wrap else [line]
        ):
            typer.echo(no_workflow_command(f"  {label:<{width}}{piece}"))
            label = ""


def json_line(record: Any) -> bytes:
    from streamer.formats import violations
    from streamer.formats.codec import to_json

    # JSON escapes the ASCII controls, but not the others that a terminal obeys.
    return _escape_controls(violations.encode(record) if type(record) is Violation else to_json(record)) + b"\n"


def jsonl(records: Iterable[Any]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(map(json_line, records))
    sys.stdout.buffer.flush()


def jsonl_with(fields: dict[str, Any], key: str, members: Iterable[Violation]) -> None:
    """Prints one line of JSON, with a list under `key` that is never in memory whole."""
    from streamer.formats import violations
    from streamer.formats.codec import to_json

    out = sys.stdout.buffer
    out.write(_escape_controls(to_json(fields | {key: []}))[:-2])
    for number, member in enumerate(members):
        if number:
            out.write(b",")
        out.write(_escape_controls(violations.encode(member)))
    out.write(b"]}\n")
    out.flush()


def _escape_controls(line: bytes) -> bytes:
    if line.isascii():
        return line
    return "".join(char if clean(char) == char else f"\\u{ord(char):04x}" for char in line.decode()).encode()


def warn(text: str) -> None:
    typer.echo(no_workflow_command(f"warning: {clean(text)}"), err=True)


warn_once = lru_cache(maxsize=256)(warn)


@contextmanager
def progress(doing: str = "reading ") -> Iterator[Callable[[str], None]]:
    """Gives a function that reports a step. On a terminal, a status line shows it after the first second."""
    due = time.monotonic() + 1
    status = None

    def step(what: str) -> None:
        nonlocal status
        if time.monotonic() < due or not sys.stderr.isatty():
            return
        from rich.console import Console
        from rich.text import Text

        status = status or stack.enter_context(Console(stderr=True).status(""))
        status.update(Text(f"{doing}{clean(what)[-100:]}"))

    with ExitStack() as stack:
        yield step


def dump_stacks_if_silent() -> None:
    """Prints where each thread is if the start logs nothing for half a minute, whatever it is stuck in."""
    faulthandler.dump_traceback_later(_SILENT_START)


def start_logging(as_json: bool, quiet: bool = False) -> None:
    import structlog

    def inert(_: Any, __: str, event: Any) -> Any:
        faulthandler.cancel_dump_traceback_later()  # the process has spoken
        return {
            key: clean(value) if isinstance(value, str) and key != "exception" else value
            for key, value in event.items()
        }

    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    rendering: list[Any] = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()] if as_json else [console]
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), inert, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(30 if quiet else 20),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def run(work: Coroutine[Any, Any, _T]) -> _T:
    """Runs the work of a command that ends. An unavailable log is then an error, and is not waited out."""
    import asyncio

    from streamer.log.protocol import LogUnavailable

    # asyncio's own handler only cancels, which work that never waits does not notice.
    signal.signal(signal.SIGINT, lambda *arguments: signal.default_int_handler(*arguments))
    try:
        return asyncio.run(work)
    except LogUnavailable as error:
        raise StreamerError(f"The log is unavailable: {error}. Check --log, and try again.") from None
