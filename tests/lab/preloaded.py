"""Imported once by the process that commands are forked from."""

import gc
import importlib
import pkgutil

import typer

import streamer
import tests.lab.forks  # noqa: F401
from streamer.cli import app

for module in pkgutil.walk_packages(streamer.__path__, "streamer."):
    if module.name != "streamer.__main__":
        importlib.import_module(module.name)
typer.main.get_command(app).commands["replay"].make_context("replay", ["x"])  # Typer imports more as it parses
gc.freeze()  # or each fork would copy every page as it collects
