"""A node lacks a guard taint of its pool.

The taint is all that keeps other pods off a GPU, PCI or other reserved node, and pods that land while it is gone stay
after it returns. A node of a declared pool that is seen to lose its guard is reported however briefly it was gone. In
an inferred pool, the cluster gets a minute to mend it. A NodePool or MachineSet whose nodes would join a declared pool
and lack its guard is reported too, before the first such node is born. A node that loses a declared pool's label stays
in that pool until the ordinary pods that the pool allowed there have gone.

Severity: the declared pool's, which is critical unless set; warning in an inferred pool.

Remedy: put the taint back, and add it to whatever creates the pool's nodes.
"""

from functools import partial

from streamer.model.checkpoint import UnguardedPeriod
from streamer.model.labels import selects
from streamer.model.objects import MachineSet, Node, NodePool, Taint
from streamer.model.settings import Settings
from streamer.model.times import duration
from streamer.model.violations import Cause, latest
from streamer.policy.inferred import is_inferred
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import WORKER
from streamer.rules import machines, remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.questions import pool_severity, pool_wait
from streamer.rules.remedies import guards_to_restore
from streamer.rules.wording import pool_title
from streamer.scheduling.node_pools import fixed_labels, would_belong


def _unguarded_periods(cluster: Cluster, node: NodeFacts) -> list[UnguardedPeriod]:
    """Returns the node's unguarded periods that go on or, if all are over, those that were the last to end."""
    every = [
        period for membership in node.other_pools for period in cluster.unguarded_periods(node.name, membership.pool)
    ]
    last = None if any(each.end is None for each in every) else max((each.end or 0 for each in every), default=0)
    return [period for period in every if period.end == last]


class PoolTaintMissing(Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node",)
    may_be_deliberate = True

    def applies_to(self, node: NodeFacts) -> bool:
        return any(membership.reserved for membership in node.other_pools)

    def holds(self, cluster: Cluster, node: NodeFacts) -> bool:
        return any(membership.missing for membership in node.other_pools)

    def wait(self, cluster: Cluster, node: NodeFacts) -> int:
        return pool_wait(node)

    def witnessed(self, cluster: Cluster, node: NodeFacts) -> bool:
        return any(period.lost and not is_inferred(period.pool) for period in _unguarded_periods(cluster, node))

    def excused(self, cluster: Cluster, node: NodeFacts) -> bool:
        return not _unguarded_periods(cluster, node)  # it has left that pool

    def cause(self, cluster: Cluster, node: NodeFacts) -> Cause | None:
        return latest(*(period.cause for period in _unguarded_periods(cluster, node)))

    def describe(self, cluster: Cluster, node: NodeFacts) -> Finding:
        unguarded_periods = _unguarded_periods(cluster, node)
        missing: list[tuple[str, Taint]] = [(each.pool, guard) for each in node.other_pools for guard in each.missing]
        broken = missing or [(period.pool, period.guard) for period in unguarded_periods]
        guards = " and ".join(f"{guard} of {pool_title(pool)}" for pool, guard in broken)
        verb = "lost" if any(period.lost for period in unguarded_periods) else "lacks"
        effect = ", so any pod can be scheduled on it." if not node.lasting else "."
        remedy = remedies.guard(cluster, node, guards_to_restore(cluster, node))
        if not missing:
            first = unguarded_periods[0]
            timed = first.cause and not first.cause.earliest
            after = f" after {duration((first.end or 0) - first.start)}" if timed else ""
            effect = f". It was back{after}, but pods that landed meanwhile stay."
            remedy = remedies.steps(
                remedies.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={node.name}"),
                remedies.note("The taint is back. Each pod that got in is reported as pod-in-reserved-pool."),
            )
        elif lasting := machines.on_its_machine(cluster, node, added=guards_to_restore(cluster, node)):
            remedy = remedies.steps(remedy, remedies.note("Its replacement would lack the taint too."), lasting)
        elif verb == "lacks":
            remedy = remedies.steps(
                remedy, remedies.note("Set it in whatever creates these nodes too, or the next lacks it.")
            )
        for membership in node.other_pools:
            if membership.unlabelled:
                selector = cluster.policy.pools[membership.pool].settings.nodes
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


def _lacked_by_new_nodes(cluster: Cluster, maker: NodePool | MachineSet) -> list[tuple[str, Taint]]:
    if isinstance(maker, NodePool):
        labels = fixed_labels(maker)
        joined = partial(would_belong, maker)
    else:
        labels = maker.labels
        joined = partial(selects, labels=maker.labels | {WORKER: ""})
    node = Node(name=maker.name, labels=labels, taints=maker.taints)
    return [
        (name, guard)
        for name, declared in cluster.policy.pools.items()
        if joined(declared.selector)
        for guard in declared.membership(node).missing
    ]


class NextNodeLacksIt(Check[NodePool | MachineSet]):
    scope = Scope.NODE_POOL
    needs = ("Node",)

    def wanted(self, settings: Settings) -> bool:
        return bool(settings.pools)

    def holds(self, cluster: Cluster, maker: NodePool | MachineSet) -> bool:
        return bool(_lacked_by_new_nodes(cluster, maker))

    def cause(self, cluster: Cluster, maker: NodePool | MachineSet) -> Cause | None:
        return cluster.change(maker, "spec")

    def describe(self, cluster: Cluster, maker: NodePool | MachineSet) -> Finding:
        lacked = _lacked_by_new_nodes(cluster, maker)
        title = f"{maker.kind} {maker.name}"
        guards = " and ".join(f"{guard} of {pool_title(name)}" for name, guard in lacked)
        return Finding(
            pool_severity(cluster, (name for name, _ in lacked)),
            f"{title} makes nodes without the guard taint {guards}",
            f"{title} lacks the guard taint {guards}, so any pod can be scheduled on its next node.",
            machines.set_taints(maker, added=dict.fromkeys(guard for _, guard in lacked)),
            group=(maker.name,),
        )
