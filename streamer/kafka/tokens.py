"""Tokens for SASL OAUTHBEARER. One is asked for at each new connection; the broker cuts one whose token has expired."""

import asyncio
import time
from base64 import b64encode
from importlib.util import find_spec
from urllib.parse import quote_plus

import aiohttp
import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from streamer.model.errors import StreamerError
from streamer.model.secrets import Sasl

_USED_FOR = 0.5  # of a token's life, so that no connection begins with one that is about to end


class NoToken(KafkaConnectionError):
    pass


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 300


class Tokens(AbstractTokenProvider):
    """Reads a token from a file each time, or gets one from an OAuth endpoint or AWS and keeps it for half its life."""

    def __init__(self, sasl: Sasl) -> None:
        if sasl.mechanism == "AWS_MSK_IAM" and not find_spec("aws_msk_iam_sasl_signer"):
            raise StreamerError("AWS_MSK_IAM needs an extra. In a clone, run: pip install '.[msk]'")
        self._sasl = sasl
        self._lock = asyncio.Lock()
        self._token = ""
        self._renew_at = 0.0

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    async def token(self) -> str:
        async with self._lock:
            if time.time() >= self._renew_at:
                fetch = (
                    self._from_file
                    if self._sasl.token_file
                    else self._granted
                    if self._sasl.token_url
                    else self._signed
                )
                self._token, seconds = await fetch()
                self._renew_at = time.time() + _USED_FOR * seconds
        return self._token

    async def _from_file(self) -> tuple[str, float]:
        """Reads the token file. It is read each time, since whoever writes it renews it."""
        try:
            with open(self._sasl.token_file or "", encoding="utf-8-sig", errors="replace") as file:
                return file.read(2**20).strip(), 0
        except OSError as error:
            raise NoToken(f"cannot read {self._sasl.token_file}: {error.strerror}") from None

    async def _granted(self) -> tuple[str, float]:
        sasl = self._sasl
        assert sasl.token_url and sasl.client_id and sasl.client_secret
        pair = f"{quote_plus(sasl.client_id)}:{quote_plus(sasl.client_secret.reveal())}"
        headers = {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(4), trust_env=True) as session,
                session.post(sasl.token_url, data=form, headers=headers, allow_redirects=False) as response,
            ):
                if response.status != 200:  # its body may quote the secret
                    raise NoToken(f"token_url answers HTTP {response.status}")
                grant = msgspec.json.decode(await response.read(), type=_Grant, strict=False)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise NoToken(f"token_url gave no token: {type(error).__name__}") from None
        return grant.access_token, grant.expires_in

    async def _signed(self) -> tuple[str, float]:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

        try:
            token, ends = await asyncio.to_thread(MSKAuthTokenProvider.generate_auth_token, self._sasl.region)
        except Exception as error:  # botocore's have no common ancestor
            raise NoToken(f"no AWS credentials were found or accepted: {type(error).__name__}") from None
        return token, ends / 1000 - time.time()
