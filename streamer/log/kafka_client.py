"""Connecting to Kafka, and turning aiokafka's failures into ones that name their cause."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import errors

from streamer.log.protocol import Fenced, LogUnavailable
from streamer.log.settings import KafkaSettings
from streamer.model.errors import StreamerError

_SERVER = re.compile(r"(\[[0-9a-fA-F:]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?")
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)


class _LastError(logging.Handler):
    """aiokafka says why a connection failed only in its log, and says it tens of times a second."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        # Of several bootstrap servers, one that is down says less than one that turned us away.
        if not self.text or not _no_answer(record.getMessage()):
            self.text = record.getMessage()


def _no_answer(said: str) -> bool:
    return any(sign in said for sign in ("Connect call failed", "not known", "name resolution"))


last_error = _LastError(logging.ERROR)
_logger = logging.getLogger("aiokafka")
_logger.addHandler(last_error)
_logger.setLevel(logging.ERROR)
_logger.propagate = False
# When its sender dies, it also fails futures that nobody holds. The commit that was under way reports the cause.
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], errors.KafkaError))
)


def connection_options(location: str, settings: KafkaSettings) -> dict[str, Any]:
    servers = location.removeprefix("kafka://").rstrip("/").split(",")
    if not all(_SERVER.fullmatch(server) for server in servers):
        raise StreamerError(
            "A Kafka log is written kafka://host:port[,host:port…]. Credentials go under log.kafka.sasl."
        )
    options: dict[str, Any] = {
        "bootstrap_servers": servers,
        "client_id": "streamer",
        "request_timeout_ms": 10_000,
        "security_protocol": ("SASL_" if settings.sasl else "") + ("SSL" if settings.tls else "PLAINTEXT"),
        "ssl_context": settings.tls.context() if settings.tls else None,
    }
    if sasl := settings.sasl:
        options |= {
            "sasl_mechanism": sasl.mechanism,
            "sasl_plain_username": sasl.username,
            "sasl_plain_password": sasl.password.reveal(),
        }
    return options


def why_not_connected(settings: KafkaSettings) -> str:
    said = last_error.text
    if "CERTIFICATE_VERIFY_FAILED" in said:
        return f"its certificate is not trusted ({said}). Set log.kafka.tls.ca_file"
    if "UnsupportedSaslMechanism" in said:
        return f"it does not offer that SASL mechanism ({said}). Correct log.kafka.sasl.mechanism"
    if "uthenticat" in said:
        return f"authentication failed ({said}). Check the username and password under log.kafka.sasl"
    if _no_answer(said):
        return f"no broker answers ({said}). Check the address"
    using = f"TLS {'on' if settings.tls else 'off'} and SASL {'on' if settings.sasl else 'off'}"
    return (
        f"{said or 'it hung up or did not answer'}. Check that the listener expects {using}, and any client certificate"
    )


@asynccontextmanager
async def bounded(what: str, seconds: float = 20) -> AsyncIterator[None]:
    """aiokafka retries some things for ever, so every call gets a deadline."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise LogUnavailable(f"Kafka did not answer within {seconds:.0f} s while {what}") from None
    except (errors.ProducerFenced, errors.InvalidProducerEpoch, errors.InvalidTxnState) as error:
        raise Fenced(f"fenced while {what}: {type(error).__name__}") from None
    except _FORBIDDEN as error:
        raise StreamerError(
            f"Kafka's ACLs forbid {what}: {error}. docs/kafka.md lists the ACLs that each role needs."
        ) from None
    except (errors.KafkaError, errors.IllegalOperation, OSError, AssertionError) as error:
        # Its transaction manager asserts on its own state when the sender has died under it.
        raise LogUnavailable(f"Kafka failed while {what}: {error!r}") from None


async def shut(client: Any) -> None:
    """Stop a producer or consumer even if the broker is gone."""
    stopping = asyncio.ensure_future(client.stop())
    stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
    done, _ = await asyncio.wait([stopping], timeout=2)
    if not done or stopping.cancelled() or stopping.exception():
        stopping.cancel()
        # A sender left running would go on retrying, and could take the transactional id back from its next owner.
        if sender := getattr(client, "_sender", None):
            with suppress(Exception):
                await asyncio.wait_for(sender.close(), 1)
        await (getattr(client, "client", None) or client._client).close()
