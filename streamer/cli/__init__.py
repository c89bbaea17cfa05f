"""Arguments and rendering. Commands import what they need when they run, so that `--help` is quick."""

import ctypes
import errno
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from streamer import __version__
from streamer.cli import (
    changes,
    check,
    coverage,
    demo,
    doctor,
    evidence,
    explain,
    files,
    policy,
    replay,
    roles,
    rules,
    serve,
    silence,
    status,
    whatif,
    why,
)
from streamer.cli.groups import ByJob
from streamer.model.errors import StreamerError
from streamer.model.text import clean_lines, no_workflow_command

_NO_MEMORY = "Out of memory. Raise the limit of this process, or give it less to read, such as one namespace."
app = typer.Typer(
    cls=ByJob,
    help="Audits where pods may run in Kubernetes and OpenShift: what is wrong, which change caused it, who made it, "
    "and the fix. Start with `streamer demo`, then `streamer check`.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    demo.demo, check.check, why.why, coverage.coverage, whatif.whatif, rules.rules,
    roles.run, roles.watch, roles.detect, roles.deliver, status.status, serve.serve, doctor.doctor,
    replay.replay, changes.changes, explain.explain, files.report, evidence.evidence, files.export,
):  # fmt: skip
    app.command()(_command)
app.add_typer(policy.app, name="policy")
app.add_typer(silence.app, name="silence")


def _version(asked: bool) -> None:
    if asked:
        print(f"streamer {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _return_large_blocks() -> None:
    """Makes glibc give freed memory back. It would keep every outgrown table of pods, and a heap for each thread."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(-3, 4_000_000)  # M_MMAP_THRESHOLD
        mallopt(-1, 8_000_000)  # M_TRIM_THRESHOLD
        mallopt(-8, 1)  # M_ARENA_MAX


def _run() -> None:
    try:
        app(prog_name="kubectl streamer" if os.path.basename(sys.argv[0]).startswith("kubectl-") else "streamer")
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # Typer would exit 1, which here means "violations"
            raise ending.__context__ from None
        sys.stdout.flush()
        raise
    except (StreamerError, MemoryError) as error:
        error.__traceback__ = None  # frees what was read
        sys.stdout.flush()
        said = clean_lines(str(error)) if isinstance(error, StreamerError) else _NO_MEMORY
        print("\n".join(map(no_workflow_command, f"error: {said}".split("\n"))), file=sys.stderr)
        sys.exit(2)


def main() -> None:
    os.umask(os.umask(0o077) | 0o007)  # whatever it writes tells of the cluster, and of who did what there
    _return_large_blocks()
    try:
        _run()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the last flush would fail too
        if error.errno == errno.EPIPE:  # as after `| head`
            sys.exit(128 + signal.SIGPIPE)
        print(f"error: Cannot write the output: {error.strerror}.", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python would take the whole cluster apart, object by object, before it exits
