"""What a file's place in a dump says about it: must-gather, support bundle, insights archive, and others."""

import re
from typing import NamedTuple

from streamer.model.kinds import BY_PLURAL, RESOURCES, Kind


class Hint(NamedTuple):
    kind: Kind | None = None
    namespace: str | None = None


_DATA = re.compile(r"\.(json|ya?ml)(\.gz)?$", re.IGNORECASE)
# What support bundles and insights archives call some kinds.
_OTHER_NAMES: dict[str, Kind] = {
    "pod-disruption-budgets": "PodDisruptionBudget",
    "pdbs": "PodDisruptionBudget",
    "pvs": "PersistentVolume",
    "pvcs": "PersistentVolumeClaim",
}
_KINDS = BY_PLURAL | _OTHER_NAMES
_SPREAD = f"(?P<plural>{'|'.join(name for name, kind in _KINDS.items() if RESOURCES[kind].namespaced)})"
_GLOBAL = f"(?P<plural>{'|'.join(name for name, kind in _KINDS.items() if not RESOURCES[kind].namespaced)})"
_GROUP = f"(?:{'|'.join(sorted({re.escape(resource.group or 'core') for resource in RESOURCES.values()}))})"
_WANTED = [
    re.compile(f"(?:^|/){pattern}$")
    for pattern in (
        rf"cluster-scoped-resources/{_GROUP}/{_GLOBAL}(?:/[^/]+)?",
        rf"namespaces/(?P<namespace>[^/]+)/{_GROUP}/{_SPREAD}(?:/[^/]+)?",
        r"namespaces/(?P<namespace>[^/]+)/(?P<plural>pods)/[^/]+/[^/]+",
        r"(?P<plural>namespaces)/(?P<own>[^/]+)/(?P=own)",
        rf"cluster-resources/{_GLOBAL}",
        rf"cluster-resources/custom-resources/{_GLOBAL}\.{_GROUP}",
        rf"cluster-resources/{_SPREAD}/(?P<namespace>[^/]+)(?<!-errors)",
        r"config/(?P<plural>node|schedulers|persistentvolumes)/[^/]+",
        r"config/(?P<plural>pod|pdbs)/(?P<namespace>[^/]+)/[^/]+",
    )
]
_UNWANTED = re.compile(
    r"(?:^|/)(?:cluster-scoped-resources/|namespaces/[^/]+/[^/]+/|cluster-resources/|config/[^/]+/|audit_logs/"
    r"|host_service_logs/|static-pods/|etcd_info/|host-collectors/|node-metrics/|__MACOSX/|\.git/|\._[^/]*$"
    r"|(?:services|replicasets|replication-controllers)$)"
)
# Rancher puts the API group and version between the namespace and the file. Sonobuoy has written Pods.json and
# core_v1_pods.json.
_BY_FILE_NAME = re.compile(
    r"(?:^|/)(?:(?P<namespace>[^/]+)/(?:(?:(?:apps|extensions|batch|policy)/)?v[0-9]+(?:(?:alpha|beta)[0-9]+)?/)?)?"
    rf"(?:(?:core|apps|batch|policy)_v1_)?(?P<plural>{'|'.join(BY_PLURAL)})$",
    re.IGNORECASE,
)


def is_data(name: str) -> bool:
    return bool(_DATA.search(name)) and "/._" not in f"/{name}"


def hint_for(name: str) -> Hint | None:
    """Says what a file's path shows of its content. Returns None for a file that cannot matter."""
    if not is_data(name):
        return None
    stem = _DATA.sub("", name)
    found = next(filter(None, (pattern.search(stem) for pattern in _WANTED)), None)
    if not found and _UNWANTED.search(stem):
        return None
    if not (found := found or _BY_FILE_NAME.search(stem)):
        return Hint()
    return Hint(_KINDS[found["plural"].lower().removesuffix("s") + "s"], found.groupdict().get("namespace"))
