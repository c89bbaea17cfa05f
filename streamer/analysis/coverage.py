"""Each DaemonSet against each node, as its controller sees it."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from streamer.analysis.pools import Pool, pools_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import DaemonSet
from streamer.scheduling.daemonsets import Daemon
from streamer.scheduling.imposed import daemonset_filter
from streamer.scheduling.judge import Refusal


class Share(Struct):
    eligible: int
    nodes: int


class Coverage(Struct):
    namespace: str
    name: str
    eligible: list[str]
    excluded: dict[str, str]
    caveat: str | None
    pools: dict[str, Share]
    required_but_excluded: list[str]
    ready: list[str] | None  # the nodes on which it has a Ready pod; None if its pods were not read


def refusals(state: ClusterState, daemonset: DaemonSet) -> dict[str, Refusal | None]:
    """Why the DaemonSet is not eligible for each node at this moment, so transient taints count too."""
    namespace = state.namespace(daemonset.namespace)
    daemon = Daemon.of(daemonset, daemonset_filter(namespace) if namespace and state.scheduler else (), None)
    return {name: daemon.refusal(node, now=True) for name, node in sorted(state.nodes.items())}


def _is_ready_on(state: ClusterState, daemonset: DaemonSet, node: str) -> bool:
    return any(pod.node and pod.live and not pod.unready for pod in state.pods.of_daemonset(daemonset, node))


def coverage(state: ClusterState) -> Iterator[Coverage]:
    pools = {pool.name: pool.nodes for pool in pools_of(state) if pool.nodes}
    for (namespace, name), daemonset in sorted(state.objects["DaemonSet"].items()):
        if daemonset.terminating:
            continue
        verdicts = refusals(state, daemonset)
        words = {why: str(why) for why in set(verdicts.values())}
        unknown = state.scheduler and state.namespace(namespace) is None
        yield Coverage(
            namespace,
            name,
            [node for node, why in verdicts.items() if why is None],
            {node: words[why] for node, why in verdicts.items() if why},
            f"namespace {namespace} was not read, and its node selector may exclude more" if unknown else None,
            {pool: Share(sum(verdicts[node] is None for node in nodes), len(nodes)) for pool, nodes in pools.items()},
            [
                node
                for node, why in verdicts.items()
                if why and state.policy.requirement((namespace, name), state.nodes[node].node)
            ],
            [node for node in verdicts if _is_ready_on(state, daemonset, node)]
            if state.knows("Pod", namespace)
            else None,
        )


class Hole(Struct):
    """The nodes of one group that a DaemonSet is kept off for one reason."""

    group: str
    nodes: list[str]
    why: str
    required: bool


def holes(row: Coverage, groups: list[Pool], only: Collection[str] = ()) -> list[Hole]:
    """Groups the nodes that a DaemonSet is kept off, with the required ones first. `only` limits it to those nodes."""
    group_of = {node: group.name for group in reversed(groups) for node in group.nodes}
    required = set(row.required_but_excluded)
    found = dict[tuple[str, str, bool], Hole]()
    for node, why in row.excluded.items():
        if not only or node in only:
            group = group_of.get(node, "no pool")
            needed = node in required
            found.setdefault((group, why, needed), Hole(group, [], why, needed)).nodes.append(node)
    return sorted(found.values(), key=lambda hole: (not hole.required, -len(hole.nodes)))
