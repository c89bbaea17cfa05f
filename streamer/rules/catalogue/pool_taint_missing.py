"""A node lacks a guard taint of its pool.

The taint is all that keeps other pods off a GPU, PCI or other reserved node, and pods that land while it is gone stay
after it returns. A node of a declared pool that is seen to lose its guard is reported however briefly it was gone. In
an inferred pool, the cluster gets a minute to mend it. A Karpenter NodePool whose nodes would belong to a declared pool
and lack its guard is reported too, before the first such node is born. A node that loses a declared pool's label stays
in that pool until the ordinary pods that the pool allowed there have gone.

Severity: the declared pool's, which is critical unless set; warning in an inferred pool.

Remedy: put the taint back, and add it to whatever creates the pool's nodes.
"""

import json

from streamer.model.checkpoint import Exposure
from streamer.model.objects import Node, NodePool, Taint
from streamer.model.settings import Settings
from streamer.model.times import duration
from streamer.model.violations import Cause, latest
from streamer.policy.inferred import is_inferred
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.blame import taint_aspects
from streamer.rules.questions import pool_severity, pool_wait
from streamer.rules.remedies import guards_to_restore
from streamer.rules.wording import pool_title
from streamer.scheduling.node_pools import fixed_labels, would_belong


def _exposures(cluster: Cluster, node: NodeFacts) -> list[Exposure]:
    """Returns the node's exposures that go on or, if all are over, those that were the last to end."""
    every = [exposure for standing in node.other_pools for exposure in cluster.exposures(node.name, standing.pool)]
    last = None if any(each.end is None for each in every) else max((each.end or 0 for each in every), default=0)
    return [exposure for exposure in every if exposure.end == last]


class PoolTaintMissing(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node",)
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return any(standing.reserved for standing in node.other_pools)

    def holds(self, cluster: Cluster, node: NodeFacts) -> bool:
        return any(standing.missing for standing in node.other_pools)

    def wait(self, cluster: Cluster, node: NodeFacts) -> int:
        return pool_wait(node)

    def witnessed(self, cluster: Cluster, node: NodeFacts) -> bool:
        return any(exposure.lost and not is_inferred(exposure.pool) for exposure in _exposures(cluster, node))

    def excused(self, cluster: Cluster, node: NodeFacts) -> bool:
        return not _exposures(cluster, node)  # it has left that pool

    def cause(self, cluster: Cluster, node: NodeFacts) -> Cause | None:
        return latest(*(exposure.cause for exposure in _exposures(cluster, node)))

    def describe(self, cluster: Cluster, node: NodeFacts) -> Finding:
        exposures = _exposures(cluster, node)
        missing: list[tuple[str, Taint]] = [(each.pool, guard) for each in node.other_pools for guard in each.missing]
        broken = missing or [(exposure.pool, exposure.guard) for exposure in exposures]
        guards = " and ".join(f"{guard} of {pool_title(pool)}" for pool, guard in broken)
        verb = "lost" if any(exposure.lost for exposure in exposures) else "lacks"
        effect = ", so any pod can be scheduled on it." if not node.lasting else "."
        remedy = remedies.guard(cluster, node, guards_to_restore(cluster, node))
        if not missing:
            first = exposures[0]
            timed = first.cause and not first.cause.earliest
            after = f" after {duration((first.end or 0) - first.start)}" if timed else ""
            effect = f". It was back{after}, but pods that landed meanwhile stay."
            remedy = remedies.steps(
                remedies.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={node.name}"),
                remedies.note("The taint is back. Each pod that got in is reported as pod-in-reserved-pool."),
            )
        elif verb == "lacks":
            remedy = remedies.steps(
                remedy, remedies.note("Set it in whatever creates these nodes too, or the next lacks it.")
            )
        for standing in node.other_pools:
            if standing.unlabelled:
                selector = cluster.policy.pools[standing.pool].settings.nodes
                effect += f" It no longer matches {selector} either, but pods of the pool still run on it."
                advice = f"Then make it match {selector} again or, if it is leaving the pool, drain it."
                remedy = remedies.steps(remedy, remedies.note(advice))
        if is_inferred(broken[0][0]):
            effect += f" Other nodes labelled {broken[0][0]} carry it."
        return Finding(
            pool_severity(cluster, (pool for pool, _ in broken)),
            f"Nodes {'lost' if verb == 'lost' else 'lack'} the guard taint {guards}",
            f"Node {node.name} {verb} the guard taint {guards}{effect}",
            remedy,
            group=tuple(f"{pool} {guard}" for pool, guard in broken),
        )


def _lacked_by_new_nodes(cluster: Cluster, pool: NodePool) -> list[tuple[str, Taint]]:
    node = Node(name=pool.name, labels=fixed_labels(pool), taints=pool.taints)
    return [
        (name, guard)
        for name, declared in cluster.policy.pools.items()
        if would_belong(pool, declared.selector)
        for guard in declared.standing(node).missing
    ]


class NodePoolTaintMissing(Check[NodePool]):
    scope = Scope.NODE_POOL
    needs = ("NodePool",)

    def wanted(self, settings: Settings) -> bool:
        return bool(settings.pools)

    def holds(self, cluster: Cluster, pool: NodePool) -> bool:
        return bool(_lacked_by_new_nodes(cluster, pool))

    def cause(self, cluster: Cluster, pool: NodePool) -> Cause | None:
        return cluster.change(pool, "spec")

    def describe(self, cluster: Cluster, pool: NodePool) -> Finding:
        lacked = _lacked_by_new_nodes(cluster, pool)
        guards = " and ".join(f"{guard} of {pool_title(name)}" for name, guard in lacked)
        added = list(dict.fromkeys(guard for _, guard in lacked))
        kept = [taint for taint in pool.taints if taint.aspect not in taint_aspects(added)]
        taints = [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in (*kept, *added)]
        patch = json.dumps({"spec": {"template": {"spec": {"taints": taints}}}}, separators=(",", ":"))
        return Finding(
            pool_severity(cluster, (name for name, _ in lacked)),
            f"NodePool {pool.name} makes nodes without the guard taint {guards}",
            f"NodePool {pool.name} lacks the guard taint {guards}, so any pod can be scheduled on its next node.",
            remedies.steps(
                remedies.in_git_first(pool),
                remedies.kubectl("patch", "nodepools.karpenter.sh", pool.name, "--type=merge", "-p", patch),
            ),
            group=(pool.name,),
        )
