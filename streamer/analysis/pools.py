"""The pools of a cluster, declared and inferred, with their guards."""

from collections.abc import Iterable

from msgspec import Struct

from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import MASTERS
from streamer.model.text import count, some
from streamer.policy.inferred import short_name


class Pool(Struct):
    name: str
    selector: str
    declared: bool
    guards: list[str]
    nodes: list[str]
    unguarded: list[str]  # nodes that lack a guard

    def __str__(self) -> str:
        guards = f"guarded by {', '.join(self.guards)}" if self.guards else "with no guard"
        source = self.selector if self.declared else f"inferred from {self.selector}"
        return f"Pool {self.name} ({source}): {count(len(self.nodes), 'node')}, {guards}"


def pools_of(state: ClusterState) -> list[Pool]:
    """Returns every pool but that of the masters, the declared ones first."""
    found = []
    declared = state.policy.pools
    for key in [*declared, *sorted(state.pools.keys() - {MASTERS, *declared})]:
        guards = declared[key].guards if key in declared else state.inference.guards.get(key, ())
        memberships = {node.name: node.membership(key) for node in state.pool(key)}
        found.append(
            Pool(
                short_name(key),
                declared[key].settings.nodes if key in declared else key,
                key in declared,
                list(map(str, guards)),
                list(memberships),
                [name for name, membership in memberships.items() if membership and membership.missing],
            )
        )
    return found


def masters_of(state: ClusterState) -> list[Pool]:
    """Returns the masters as one pool. The list is empty in a hosted cluster, which shows none."""
    masters = state.pool(MASTERS)
    guards = sorted({str(guard) for master in masters for guard in master.guards})
    unguarded = [master.name for master in masters if master.dedicated and not master.guards]
    return [Pool("masters", "a role label", False, guards, [m.name for m in masters], unguarded)] if masters else []


def daemonsets_in(state: ClusterState, nodes: Iterable[str]) -> set[tuple[str, str]]:
    """The namespace and name of each DaemonSet that has a pod on one of these nodes."""
    pods = (pod for node in nodes for pod in state.pods.on(node))
    return {pod.workload_key[1:] for pod in pods if pod.of_daemonset and not pod.finished}


def unlisted_daemonsets(state: ClusterState) -> list[str]:
    """Says how many DaemonSets run in each declared pool that lets in any."""
    lines = []
    for pool in state.settings.pools:
        if pool.allow_daemonsets is None and (found := daemonsets_in(state, state.pools.get(pool.name, ()))):
            lines.append(
                f"Pool {pool.name} lets in any DaemonSet, since it has no `allow_daemonsets`, and has "
                f"{count(len(found), 'DaemonSet')}: {some(map('/'.join, found), 3)}."
            )
    return lines
