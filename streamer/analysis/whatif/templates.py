"""Whether a manifest's pod template is the one that runs already.

The API server fills in defaults, so the two are compared without those. A default that is not listed here makes them
differ, which only has a rollout played that would not happen.
"""

from typing import Any

import msgspec

from streamer.model.quantities import parse_amount

_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": "30",
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "protocol": "TCP",
    "scheme": "HTTP",
    "failureThreshold": "3",
    "successThreshold": "1",
    "periodSeconds": "10",
    "timeoutSeconds": "1",
    "initialDelaySeconds": "0",
    "defaultMode": "420",
    "expirationSeconds": "3600",
    "apiVersion": "v1",
    "divisor": "0",
    "readOnly": "false",
    "hostNetwork": "false",
}
# An apply leaves the first as it is, and the API server derives the second.
_IGNORED = ("kubectl.kubernetes.io/restartedAt", "serviceAccount")


def _pull_policy(image: str) -> str:
    name = image.rpartition("/")[2]
    return "Always" if name.endswith(":latest") or ":" not in name else "IfNotPresent"


def _plain(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not isinstance(value, dict):  # YAML gives every scalar as text
        return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
    if key in ("requests", "limits"):
        return {name: parse_amount(name, str(amount or 0)) for name, amount in value.items()}
    defaults = _DEFAULTS | {"imagePullPolicy": _pull_policy(str(value.get("image")))}
    plain = {name: _plain(each, name) for name, each in value.items() if name not in _IGNORED}
    return {name: each for name, each in plain.items() if each and each != defaults.get(name)}


def same_template(live: bytes | None, proposed: bytes | None) -> bool:
    """One that is unknown, as in a log, is taken to differ."""
    if live is None or proposed is None:
        return False
    return bool(_plain(msgspec.json.decode(live)) == _plain(msgspec.json.decode(proposed)))
