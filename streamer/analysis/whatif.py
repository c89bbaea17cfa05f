"""What a change would break or mend, once the controllers have answered it."""

from dataclasses import replace as copy_with

from msgspec import Struct
from msgspec.structs import replace

from streamer.analysis import proposals
from streamer.analysis.coverage import refusals
from streamer.engine.scan import scan, state_of
from streamer.engine.state import ClusterState
from streamer.model.objects import DaemonSet, Owner, Pod, Taint
from streamer.model.settings import Settings
from streamer.model.snapshot import Snapshot
from streamer.model.violations import Violation
from streamer.placement.fit import Refusal, as_daemon
from streamer.placement.taints import eviction_delay
from streamer.rules.api import Rules


class CoverageChange(Struct, tag_field="type", tag="coverage"):
    namespace: str
    name: str
    gained: list[str]
    lost: dict[str, str]  # node → why


class Eviction(Struct, tag_field="type", tag="eviction"):
    namespace: str
    name: str
    node: str
    after_seconds: int


class Forecast(Struct):
    opened: list[Violation]
    resolved: list[Violation]
    coverage: list[CoverageChange]
    evictions: list[Eviction]


def _evict(before: ClusterState, after: ClusterState) -> list[Eviction]:
    evictions = []
    for name, node in sorted(after.nodes.items()):
        had = before.nodes[name].node.taints if name in before.nodes else ()
        added = [taint for taint in node.node.taints if taint not in had]
        for pod in sorted(after.pods.on(name) if added else (), key=lambda pod: (pod.namespace, pod.name)):
            if not pod.finished and not pod.mirror and (delay := eviction_delay(pod.placement, added)) is not None:
                evictions.append(Eviction(pod.namespace, pod.name, name, delay))
                after.put("Pod", (pod.namespace, pod.name), None)
    return evictions


def _may_stay(why: Refusal) -> bool:
    return why.by == "taint" and all(isinstance(taint, Taint) and taint.effect == "NoSchedule" for taint in why.parts)


def _run_controller(before: ClusterState, after: ClusterState, daemonset: DaemonSet) -> CoverageChange:
    """Delete the pods that may not stay, and make those that are newly wanted. New ones are taken to fit."""
    old = before.objects["DaemonSet"].get((daemonset.namespace, daemonset.name))
    was, now = refusals(before, old) if old else {}, refusals(after, daemonset)
    gained = [node for node, why in now.items() if why is None and was.get(node, True)]
    lost = {node: why for node, why in now.items() if why and was.get(node, True) is None}
    imposed = after.imposed(daemonset.namespace)
    for node, why in now.items():
        pods = after.pods.of_daemonset(daemonset, node)
        rolled = old is not None and old.placement != daemonset.placement and why is None
        if rolled or (why and not _may_stay(why)):
            for pod in pods:
                after.put("Pod", (pod.namespace, pod.name), None)
        if (rolled and any(pod.node for pod in pods)) or (node in gained and not pods):
            binds = imposed is None or imposed.admits(after.nodes[node].node.labels)
            name = pods[0].name if pods else f"{daemonset.name}-(new on {node})"
            owner = Owner("DaemonSet", daemonset.name, daemonset.uid)
            pod = Pod(
                name=name,
                namespace=daemonset.namespace,
                node=node if binds else "",
                pinned=node,
                owner=owner,
                placement=as_daemon(daemonset.placement),
            )
            after.put("Pod", (pod.namespace, pod.name), pod)
    return CoverageChange(daemonset.namespace, daemonset.name, gained, {node: str(why) for node, why in lost.items()})


def forecast(
    cluster: str, rules: Rules, snapshot: Snapshot, proposal: proposals.Proposal, settings: Settings, time: int
) -> Forecast:
    snapshot = copy_with(snapshot, taken=None)  # the question is about the settled cluster, so no grace applies
    changed = copy_with(snapshot, objects=dict(snapshot.objects), kinds=set(snapshot.kinds))
    proposals.apply(changed, proposal)
    before, after = state_of(snapshot, settings), state_of(changed, settings)
    # Otherwise taking the guard off the last master would look like a cluster that never had one.
    after.master_taints |= before.master_taints
    after.refresh_policy()
    after.inference.carried_by_all = before.inference.carried_by_all
    after.inference.unsettle_all()
    after.settle(after.all_nodes_known)
    evictions = _evict(before, after)
    daemonsets = [daemonset for _, daemonset in sorted(after.objects["DaemonSet"].items()) if not daemonset.terminating]
    coverage = [
        change
        for daemonset in daemonsets
        if (change := _run_controller(before, after, daemonset)).gained or change.lost
    ]
    after.settle(after.all_nodes_known)
    old, new = (
        {
            (violation.rule, violation.victim): violation
            for violation in scan(cluster, rules, state, source, time).violations
        }
        for state, source in ((before, snapshot), (after, changed))
    )
    return Forecast(
        [violation for key, violation in new.items() if key not in old],
        [replace(violation, state="resolved", reason="fixed") for key, violation in old.items() if key not in new],
        coverage,
        evictions,
    )
