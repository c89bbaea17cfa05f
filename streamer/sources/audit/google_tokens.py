"""Checks the token with which Pub/Sub signs a push."""

import asyncio
import time

import aiohttp
import structlog

from streamer.model.errors import StreamerError
from streamer.sources.audit.settings import PubSub

try:
    import jwt
except ImportError:
    raise StreamerError("audit.webhook.pubsub needs an extra. In a clone, run: pip install '.[pubsub]'") from None

log = structlog.get_logger()
_ISSUERS = ["https://accounts.google.com", "accounts.google.com"]
_ASK_AT_MOST_EVERY = 10  # seconds
_KEEP_FOR = 3600  # seconds


class GoogleTokens:
    def __init__(self, settings: PubSub) -> None:
        self._settings = settings
        self._lock = asyncio.Lock()
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._asked = float("-inf")

    async def refusal(self, token: str) -> str | None:
        try:
            if (key := await self._key(jwt.get_unverified_header(token).get("kid"))) is None:
                return "the token is signed with an unknown key"
            claims = jwt.decode(
                token,
                key,
                ["RS256"],
                audience=self._settings.audience,
                issuer=_ISSUERS,
                leeway=60,
                options={"require": ["exp"]},
            )
        except (jwt.PyJWTError, UnicodeError) as error:
            return f"the token is refused: {type(error).__name__}"
        # Anybody can have Google sign a token for any audience.
        ours = claims.get("email") == self._settings.service_account and claims.get("email_verified") is True
        return None if ours else "the token is of another service account"

    async def _key(self, name: str | None) -> jwt.PyJWK | None:
        async with self._lock:
            if time.monotonic() - self._asked > (_KEEP_FOR if name in self._keys else _ASK_AT_MOST_EVERY):
                self._asked = time.monotonic()
                try:
                    async with (
                        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(5), trust_env=True) as session,
                        session.get(self._settings.keys_url, raise_for_status=True) as response,
                    ):
                        self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_json(await response.text()).keys}
                except (aiohttp.ClientError, TimeoutError, ValueError, jwt.PyJWTError) as error:
                    log.warning("cannot fetch Google's keys", url=self._settings.keys_url, reason=repr(error)[:200])
        return self._keys.get(name)
