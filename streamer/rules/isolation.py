"""Who may be in a pool, and who must be. The rules and `evidence` both ask here, so that they cannot disagree."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from streamer.model.objects import Placement, Pod, Taint
from streamer.model.settings import PodMatch, Settings
from streamer.policy.declared import matches
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Cluster
from streamer.rules.questions import names_guard, tolerates_every_key
from streamer.scheduling.fit import labels_match
from streamer.scheduling.taints import untolerated_guards

_PLATFORM_NAMESPACES = ("kube-*", "openshift", "openshift-*")


def platform_namespaces(settings: Settings) -> tuple[str, ...]:
    return _PLATFORM_NAMESPACES + settings.platform_namespaces


def matches_any(cluster: Cluster, entries: Iterable[PodMatch], pod: Pod) -> bool | None:
    """Returns None if that depends on the labels of the pod's namespace, and those are unknown."""
    answer: bool | None = False
    for entry in entries:
        found = matches(entry, pod, cluster.namespace(pod.namespace) if entry.namespace_labels else None)
        if found:
            return True
        if found is None:
            answer = None
    return answer


def slipped_past(cluster: Cluster, pod: Pod, pool: str, guards: tuple[Taint, ...]) -> list[Taint]:
    """Those of the guards that the pod does not tolerate, and that its node lacked when it was seen to bind."""
    untolerated = untolerated_guards(pod.placement, guards)
    if not untolerated:
        return []
    lacked = {guard.aspect for guard in cluster.arrival(pod, pool).lacked}
    return [guard for guard in untolerated if guard.aspect in lacked]


def allowed_in(cluster: Cluster, pod: Pod, pool: str) -> bool | None:
    """Whether a declared pool allows a pod that is on one of its nodes. None means that this is unknown."""
    guards, of_daemonset = cluster.policy.pools[pool].guards, pod.of_daemonset
    if of_daemonset and slipped_past(cluster, pod, pool, guards):
        return False
    entries = cluster.policy.allowed(pool, pod.namespace, of_daemonset)
    if entries is None:
        return of_daemonset or not untolerated_guards(pod.placement, guards)
    return matches_any(cluster, entries, pod)


def confined_to(cluster: Cluster, pod: Pod, pool: str) -> bool | None:
    """Whether the pod may run only in that pool. None means that this is unknown."""
    return matches_any(cluster, (entry for name, entry in cluster.policy.confined(pod.namespace) if name == pool), pod)


def tolerates_masters(cluster: Cluster, pod: Pod) -> bool:
    return names_guard(cluster, pod) or tolerates_every_key(pod.placement)


def _worker_matches(placement: Placement, node: NodeFacts) -> bool:
    return not node.master and labels_match(placement, node)


def on_master_by_blanket(cluster: Cluster, pod: Pod) -> bool:
    """Whether a pod is on a master only through a toleration without a key, and did not ask to be there."""
    return (
        not pod.of_daemonset
        and tolerates_every_key(pod.placement)
        and not names_guard(cluster, pod)
        and not any(fnmatchcase(pod.namespace, pattern) for pattern in platform_namespaces(cluster.settings))
        and cluster.any_node(_worker_matches, pod.placement)
    )
