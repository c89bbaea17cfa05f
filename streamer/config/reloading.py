"""A configuration that follows its file, and the files that it refers to."""

import asyncio
import hashlib
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import structlog

from streamer.config.sections import Config
from streamer.model.errors import StreamerError
from streamer.model.secrets import Secret, Tls, parts_of
from streamer.sinks import make_sinks
from streamer.sinks.api import NO_LINKS

log = structlog.get_logger()
_LOOK_EVERY = 5  # seconds
_AT_REST_AFTER = 1  # a file that still changes may be half written
_TAKE_A_RESTART = ("log", "audit")


def _digest(section: object) -> bytes:
    """Sums up a part of the configuration, with its secrets and with what its certificate files hold."""
    digest = hashlib.sha256(msgspec.json.encode(section, enc_hook=Secret.reveal))
    for part in parts_of(section):
        if isinstance(part, Tls):
            for name in filter(None, (part.ca_file, part.cert_file, part.key_file)):
                with suppress(OSError):  # whoever loads it says why it cannot be read
                    digest.update(Path(name).read_bytes())
    return digest.digest()


class _Reading(NamedTuple):
    config: Config
    digests: dict[str, bytes]  # by key


class LiveConfig:
    """Follows the configuration file. `current` is always whole and valid; `problem` says why the file is not used."""

    def __init__(self, path: Path | None, load: Callable[[], Config]) -> None:
        self._path = path
        self._load = load
        self._at_start = self._in_force = self._read()
        self.current = self._in_force.config
        self.problem = ""
        self._changed = asyncio.Event()

    def _read(self) -> _Reading:
        config = self._load()
        return _Reading(config, {key: _digest(getattr(config, key)) for key in config.__struct_fields__})

    def version(self, *keys: str) -> list[bytes]:
        """A value that changes whenever one of these keys does."""
        return [self._in_force.digests[key] for key in keys]

    async def changed(self) -> None:
        """Waits until another configuration comes into force."""
        await self._changed.wait()

    def _look(self) -> _Reading | str:
        """Returns what the files now hold, or what is wrong with it."""
        try:
            found = self._read()
            if found.digests != self._in_force.digests:
                for part in parts_of(found.config):
                    if isinstance(part, Tls):
                        part.context()
                make_sinks(found.config.sinks, NO_LINKS)  # none connects before it has something to send
        except StreamerError as error:
            return f"{error} The last good configuration stays in force."
        return found if found.digests != self._in_force.digests else self._in_force

    def _take(self, found: _Reading | str) -> None:
        if isinstance(found, str):
            return self._report(found)
        waiting = [f"`{key}`" for key in _TAKE_A_RESTART if found.digests[key] != self._at_start.digests[key]]
        self._report(f"The change to {' and '.join(waiting)} takes a restart. All else is in force." if waiting else "")
        if found is not self._in_force:
            as_at_start = {key: getattr(self._at_start.config, key) for key in _TAKE_A_RESTART}
            self._in_force = found
            self.current = msgspec.structs.replace(found.config, **as_at_start)
            log.info("the configuration was reloaded")
            self._changed.set()
            self._changed = asyncio.Event()

    def _report(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.error("the configuration is not in force", reason=problem)
        self.problem = problem

    async def follow(self) -> None:
        """Goes by content, since Kubernetes swaps a mounted file by moving a link further up its path."""
        told = asyncio.Event()
        if self._path is None or not self._path.is_file():  # a pipe can be read only once
            await told.wait()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, told.set)
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(told.wait(), _LOOK_EVERY)
            at_once = told.is_set()
            told.clear()
            found = await asyncio.to_thread(self._look)
            if not at_once and found is not self._in_force:
                await asyncio.sleep(_AT_REST_AFTER)
                if _gist(found) != _gist(await asyncio.to_thread(self._look)):
                    continue
            self._take(found)


def _gist(found: _Reading | str) -> object:
    return found if isinstance(found, str) else found.digests
