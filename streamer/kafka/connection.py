"""The options of every connection to Kafka."""

from typing import Any

from streamer.model.secrets import Sasl, Tls

# A frozen broker accepts connections and never answers. Each client meets it several times before it has moved on.
REQUEST_SECONDS = 5


def connection_options(tls: Tls | None, sasl: Sasl | None) -> dict[str, Any]:
    options: dict[str, Any] = {
        "client_id": "streamer",
        "request_timeout_ms": REQUEST_SECONDS * 1000,
        "security_protocol": ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT"),
        "ssl_context": tls.context() if tls else None,
    }
    if sasl and sasl.by_token:
        from streamer.kafka.tokens import Tokens

        options |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": Tokens(sasl)}
    elif sasl and sasl.password:
        options |= {
            "sasl_mechanism": sasl.mechanism,
            "sasl_plain_username": sasl.username,
            "sasl_plain_password": sasl.password.reveal(),
        }
    return options
