"""The errors that a user is meant to read."""


class StreamerError(Exception):
    """Bad input, configuration or connection. The message names the cause and the fix; the command exits 2."""


class NewerFormat(StreamerError):
    """Stored data from a later release. Skipping it would give wrong answers, so reading stops."""

    def __init__(self, what: str, version: object) -> None:
        super().__init__(f"{what} has format version {version}, newer than this release can read. Upgrade Streamer.")


class NotCovered(StreamerError):
    """The source has seen nothing of the period that was asked about."""
