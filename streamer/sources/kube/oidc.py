"""The kubeconfig's `oidc` auth-provider: an id token, renewed at its issuer when it ends."""

import ssl
import time
from base64 import b64encode, urlsafe_b64decode
from typing import Any
from urllib.parse import quote_plus

import aiohttp
import orjson
import yaml

from streamer.model.secrets import as_kubectl_verifies
from streamer.sources.kube import kubeconfig
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.kubeconfig import Choice

_EARLY = 10  # seconds


def expiry(token: str) -> float:
    try:
        return float(orjson.loads(urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return 0


async def id_token(config: dict[str, str], choice: Choice) -> str:
    if expiry(token := config.get("id-token", "")) - _EARLY > time.time():
        return token
    if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if not config.get(key)]:
        raise ApiError(0, f"the OIDC id-token of user {choice.user_name} has ended, and there is no {missing[0]}")
    failure = f"cannot renew the OIDC token at {config['idp-issuer-url']}"
    try:
        granted = await _refresh(config, choice)
        renewed = {"id-token": granted["id_token"], "refresh-token": granted.get("refresh_token") or ""}
    except aiohttp.ClientResponseError as error:
        raise ApiError(0, f"{failure}: HTTP {error.status}. Log in again") from None
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, f"{failure}: {str(error) or 'no answer in time'}") from None
    except (ValueError, LookupError, TypeError):
        raise ApiError(0, f"{failure}: its answer holds no id_token") from None
    _write_back(choice, {key: value for key, value in renewed.items() if value})
    return str(renewed["id-token"])


async def _refresh(config: dict[str, str], choice: Choice) -> Any:
    key = "idp-certificate-authority"
    authority = kubeconfig.content(config.get(f"{key}-data", ""), config.get(key, ""), choice.user_file)
    tls = as_kubectl_verifies(ssl.create_default_context(cadata=authority.decode() or None))
    client = config["client-id"]
    secret = config.get("client-secret", "")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    basic = {"Authorization": "Basic " + b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls),
        timeout=aiohttp.ClientTimeout(15),
        raise_for_status=True,
        trust_env=True,
    ) as session:
        discovery = await session.get(f"{config['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration")
        endpoint = orjson.loads(await discovery.read())["token_endpoint"]
        try:
            reply = await session.post(endpoint, data=form, headers=basic)
        except aiohttp.ClientResponseError:  # some issuers want the client in the form; kubectl tries both too
            named = {"client_id": client} | ({"client_secret": secret} if secret else {})
            reply = await session.post(endpoint, data=form | named)
        return orjson.loads(await reply.read())


def _write_back(choice: Choice, renewed: dict[str, str]) -> None:
    """Saves new tokens in the kubeconfig, as kubectl does. A refresh token may be good only once."""
    file = choice.user_file.resolve()
    document = kubeconfig.read(file)
    draft = file.with_name(f".{file.name}.partial")
    for user in kubeconfig.entries(document, "user", choice.user_name):
        user["auth-provider"]["config"].update(renewed)
    try:
        draft.touch(0o600)
        draft.write_text(yaml.safe_dump(document, sort_keys=False), "utf-8")
        draft.replace(file)
    except OSError as error:
        raise ApiError(0, f"cannot keep the renewed OIDC token in {file}: {error.strerror}") from None
