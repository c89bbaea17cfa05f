"""A failure to talk to the API server."""

import re

from streamer.model.text import clean, shorten

_USERINFO = re.compile(r"(?<=://)\S*@")  # aiohttp's errors quote a proxy's URL, password and all


def without_password(text: str) -> str:
    return _USERINFO.sub("", text)


class ApiError(Exception):
    """A request to the API server has failed. `status` is 0 when there was no usable answer."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        message = without_password(message[:2000])
        super().__init__(shorten(clean(f"HTTP {status}: {message}" if status else message), 400))
        self.status = status
        self.message = message
        self.retry_after = retry_after
