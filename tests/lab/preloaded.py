"""Imported once by the process that short commands are forked from."""

import importlib
import pkgutil

import streamer

for module in pkgutil.walk_packages(streamer.__path__, "streamer."):
    if module.name != "streamer.__main__":
        importlib.import_module(module.name)
