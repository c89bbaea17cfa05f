"""What a file's place in a dump says about it: must-gather, support bundle, insights archive, and others."""

import re
from typing import NamedTuple

from streamer.model.kinds import BY_PLURAL, Kind


class Hint(NamedTuple):
    kind: Kind | None = None
    namespace: str | None = None


_DATA = re.compile(r"\.(json|ya?ml)(\.gz)?$", re.IGNORECASE)
_SPREAD = "(?P<plural>pods|daemonsets|deployments|statefulsets)"
_WANTED = [
    re.compile(f"(?:^|/){pattern}$")
    for pattern in (
        r"cluster-scoped-resources/(?:core|config\.openshift\.io)/(?P<plural>nodes|namespaces|schedulers)(?:/[^/]+)?",
        rf"namespaces/(?P<namespace>[^/]+)/(?:core|apps)/{_SPREAD}(?:/[^/]+)?",
        r"namespaces/(?P<namespace>[^/]+)/(?P<plural>pods)/[^/]+/[^/]+",
        r"(?P<plural>namespaces)/(?P<own>[^/]+)/(?P=own)",
        r"cluster-resources/(?P<plural>nodes|namespaces)",
        r"cluster-resources/custom-resources/(?P<plural>schedulers)\.config\.openshift\.io",
        rf"cluster-resources/{_SPREAD}/(?P<namespace>[^/]+)(?<!-errors)",
        r"config/(?P<plural>node|schedulers)/[^/]+",
        r"config/(?P<plural>pod)/(?P<namespace>[^/]+)/[^/]+",
    )
]
_UNWANTED = re.compile(
    r"(?:^|/)(?:cluster-scoped-resources/|namespaces/[^/]+/[^/]+/|cluster-resources/|config/[^/]+/|audit_logs/"
    r"|host_service_logs/|static-pods/|etcd_info/|host-collectors/|node-metrics/|__MACOSX/|\.git/|\._[^/]*$"
    r"|(?:events|services|replicasets|replication-controllers)$)"
)
# Rancher puts the API group and version between the namespace and the file. Sonobuoy has written Pods.json and
# core_v1_pods.json.
_BY_FILE_NAME = re.compile(
    r"(?:^|/)(?:(?P<namespace>[^/]+)/(?:(?:(?:apps|extensions)/)?v[0-9]+(?:(?:alpha|beta)[0-9]+)?/)?)?"
    rf"(?:(?:core|apps)_v1_)?(?P<plural>{'|'.join(BY_PLURAL)})$",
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
    return Hint(BY_PLURAL[found["plural"].lower().removesuffix("s") + "s"], found.groupdict().get("namespace"))
