"""May this pod be in that pool? The rules and `evidence` both ask here, so that they cannot disagree."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from streamer.model.checkpoint import MASTERS
from streamer.model.kinds import Kind
from streamer.model.objects import Namespace, Placement, Pod, Taint
from streamer.model.settings import Settings
from streamer.model.violations import Cause
from streamer.policy.declared import Breach, Policy
from streamer.policy.matching import matches_any
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import ARBITER
from streamer.scheduling.fit import labels_match
from streamer.scheduling.pod_request import Objects
from streamer.scheduling.taints import barring_effect, tolerated_keys, tolerates_every_key, untolerated_guards

_PLATFORM_NAMESPACES = ("kube-*", "openshift", "openshift-*")


class PoolVerdict(NamedTuple):
    """What the policy says of one pod and one pool, before any exception is applied."""

    in_pool: bool
    allowed: bool | None  # None if that depends on the labels of its namespace, and those are unknown
    breach: Breach | None = None


_WELCOME = PoolVerdict(in_pool=True, allowed=True)


class Surroundings(Objects, Protocol):
    """What a verdict looks at beside the pod and its node. A rule's `Cluster` has all of it."""

    @property
    def settings(self) -> Settings: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def guard_keys(self) -> frozenset[str]:
        """The taint keys that count as a guard on a master."""

    def guards_seen(self) -> list[Taint]:
        """The guards that any master has had, at any time in the log."""

    def namespace(self, name: str) -> Namespace | None: ...
    def any_node(self, test: Callable[[Placement, NodeFacts], bool], about: Placement) -> bool: ...
    def deletion(self, kind: Kind, namespace: str, name: str) -> Cause | None:
        """The deletion of a node or a workload, if that was recent."""

    def lacked_at_landing(self, pod: Pod) -> tuple[Taint, ...]:
        """The guards that the pod's node was missing when the pod was seen to land there."""


def platform_namespaces(settings: Settings) -> tuple[str, ...]:
    return _PLATFORM_NAMESPACES + settings.platform_namespaces


def is_daemon(cluster: Surroundings, pod: Pod) -> bool:
    """Whether a DaemonSet really made the pod. Whoever creates a pod can name any owner in it."""
    owner = pod.owner
    if owner is None or owner.kind != "DaemonSet":
        return False
    if not cluster.knows("DaemonSet", pod.namespace):
        return True
    daemonset = cluster.get("DaemonSet", pod.namespace, owner.name)
    if daemonset is not None and owner.uid in ("", daemonset.uid):
        return True
    # Its pods outlive a DaemonSet for a moment. A dump shows only that they are ending.
    deletion = cluster.deletion("DaemonSet", pod.namespace, owner.name)
    if deletion is not None and deletion.object.uid == owner.uid:
        return True
    return bool(pod.pinned and pod.terminating_since)


def _slipped_past_a_guard(cluster: Surroundings, pod: Pod, guards: tuple[Taint, ...]) -> bool:
    """Whether the pod was seen to land while its node lacked a guard that it does not tolerate."""
    barring = {guard.aspect for guard in untolerated_guards(pod.placement, guards)}
    return bool(barring) and any(guard.aspect in barring for guard in cluster.lacked_at_landing(pod))


def inside_declared_pool(cluster: Surroundings, pod: Pod, node: NodeFacts | None, pool: str) -> PoolVerdict:
    """Judges a pod that is on a node of the pool. `node` is None if that has just been deleted."""
    daemon = is_daemon(cluster, pod)
    if daemon and _slipped_past_a_guard(cluster, pod, cluster.policy.pools[pool].guards):
        return PoolVerdict(True, False, Breach.INTRUDER)
    allowed = cluster.policy.allows(pool, pod, node.node if node else None, daemon, cluster.namespace)
    if allowed is False:
        return PoolVerdict(True, False, Breach.INTRUDER)
    return _WELCOME if allowed else PoolVerdict(True, None)


def confined_to(cluster: Surroundings, pod: Pod, pool: str) -> bool | None:
    """Whether the pod may run only in that pool. None means that this is unknown."""
    entries = (entry for name, entry in cluster.policy.confined(pod.namespace) if name == pool)
    return matches_any(entries, pod, cluster.namespace)


def _worker_matches(placement: Placement, node: NodeFacts) -> bool:
    return not node.master and labels_match(placement, node)


def on_master(cluster: Surroundings, pod: Pod, master: NodeFacts | None) -> PoolVerdict:
    """Judges a pod that is on a master, as if that master were dedicated."""
    keys = tolerated_keys(pod.placement)
    if not ({ARBITER} if master and master.arbiter else cluster.guard_keys).isdisjoint(keys):
        return _WELCOME
    if "" not in keys:
        return PoolVerdict(True, False, Breach.ON_MASTER)
    guards = master.guards if master and master.guards else cluster.guards_seen()
    if not tolerates_every_key(pod.placement, barring_effect(guards)):
        return PoolVerdict(True, False, Breach.ON_MASTER)
    of_platform = any(fnmatchcase(pod.namespace, pattern) for pattern in platform_namespaces(cluster.settings))
    if of_platform or is_daemon(cluster, pod) or not cluster.any_node(_worker_matches, pod.placement):
        return _WELCOME
    return PoolVerdict(True, False, Breach.BLANKET)


def verdict_on(cluster: Surroundings, pod: Pod, node: NodeFacts | None, pool: str) -> PoolVerdict | None:
    """Judges a pod against the masters or a declared pool. Returns None if it has nothing to do with that pool."""
    membership = node.membership(pool) if node and node.pools else None
    inside = node is None or membership is not None
    if pod.mirror:
        return _WELCOME if inside else None
    # `confine` goes by the label alone, or a node that has lost it would still do as a home.
    labelled = node is None or (membership is not None and not membership.unlabelled)
    if not labelled and cluster.policy.confined(pod.namespace):
        confined = confined_to(cluster, pod, pool)
        if confined:
            return PoolVerdict(False, False, Breach.STRAY)
        if confined is None:
            return PoolVerdict(False, None)
    if not inside:
        return None
    if pool == MASTERS:
        return on_master(cluster, pod, node)
    return inside_declared_pool(cluster, pod, node, pool)
