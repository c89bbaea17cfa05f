"""The addresses of a Kafka log, and aiokafka's failures turned into ones that name their cause."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import errors

from streamer.log.protocol import Fenced, LogUnavailable
from streamer.log.settings import KafkaSettings
from streamer.model.errors import StreamerError
from streamer.tasks import waiting

Address = tuple[str, int]
_SERVER = re.compile(r"(\[[0-9a-fA-F:]+\]|[A-Za-z0-9._-]+)(?::([0-9]{1,5}))?")
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)


def addresses(location: str) -> list[Address]:
    servers = [_SERVER.fullmatch(server) for server in location.removeprefix("kafka://").rstrip("/").split(",")]
    found = [(server[1].strip("[]"), int(server[2] or 9092)) for server in servers if server]
    if len(found) < len(servers) or any(port > 65535 for _, port in found):
        raise StreamerError(
            "A Kafka log is written kafka://host:port[,host:port…]. Credentials go under log.kafka.sasl."
        )
    return found


def spelled(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _no_answer(said: str) -> bool:
    return any(sign in said for sign in ("Connect call failed", "not known", "name resolution"))


def why_not_connected(failures: list[BaseException], settings: KafkaSettings) -> str:
    # Of several servers, one that is down says less than one that turned us away.
    said = min(map(str, failures), key=_no_answer)
    if "CERTIFICATE_VERIFY_FAILED" in said:
        return f"its certificate is not trusted ({said}). Set log.kafka.tls.ca_file"
    if "UnsupportedSaslMechanism" in said:
        return f"it does not offer that SASL mechanism ({said}). Correct log.kafka.sasl.mechanism"
    if "NoToken" in said:
        return f"there is no token to sign in with ({said}). Check log.kafka.sasl"
    if "uthenticat" in said:
        return f"authentication failed ({said}). Check the credentials under log.kafka.sasl"
    if _no_answer(said):
        return f"no broker answers ({said}). Check the address"
    using = f"TLS {'on' if settings.tls else 'off'} and SASL {'on' if settings.sasl else 'off'}"
    return (
        f"{said or 'it hung up or did not answer'}. Check that the listener expects {using}, and any client certificate"
    )


def check(code: int) -> None:
    if code:
        raise errors.for_code(code)()


@asynccontextmanager
async def bounded(what: str, seconds: float = 20) -> AsyncIterator[None]:
    """Gives calls to Kafka a deadline, and turns their errors into ours. aiokafka retries some things for ever."""
    try:
        with waiting(f"Kafka, while {what}"):
            async with asyncio.timeout(seconds):
                yield
    except TimeoutError:
        raise LogUnavailable(f"Kafka did not answer in time while {what}") from None
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise LogUnavailable(f"Kafka's client gave up while {what}") from None  # one of its own futures was cancelled
    except (errors.ProducerFenced, errors.InvalidProducerEpoch, errors.InvalidTxnState) as error:
        raise Fenced(f"fenced while {what}: {type(error).__name__}") from None
    except _FORBIDDEN as error:
        raise StreamerError(
            f"Kafka's ACLs forbid {what}: {error}. docs/kafka.md lists the ACLs that each role needs."
        ) from None
    except (errors.KafkaError, errors.IllegalOperation, OSError, AssertionError) as error:
        # Its transaction manager asserts on its own state when the sender has died under it.
        raise LogUnavailable(f"Kafka failed while {what}: {error!r}") from None
