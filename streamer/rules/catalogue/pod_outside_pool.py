"""A pod that is confined to a pool runs outside it.

A pool's `confine` names the pods that may run nowhere else, such as those that handle card data. A toleration only lets
a pod into the pool: it takes a nodeSelector or an affinity to keep it there. The pod is reported however soon it goes,
and however new its node is.

Severity: the pool's, which is critical unless set.

Remedy: make the pod's workload select the pool and tolerate its guards. For a DaemonSet that would
have to pass a guard, it only says what the choice is.
"""

from msgspec.structs import replace

from streamer.model.differences import label_aspects
from streamer.model.labels import parse_selector
from streamer.model.objects import Placement, Pod, Term
from streamer.model.settings import Settings
from streamer.model.violations import Cause, latest
from streamer.policy.declared import Breach, DeclaredPool
from streamer.policy.nodes import NodeFacts
from streamer.policy.verdicts import verdict_on
from streamer.rules import moving, remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.blame import template_or_creation
from streamer.rules.questions import group_of, pool_severity
from streamer.rules.wording import pod_family, pod_title, pool_title, runs_on
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.taints import tolerates_guard


def _left(cluster: Cluster, pod: Pod) -> list[str]:
    """The pools that it is confined to, and not in."""
    node = cluster.node_of(pod)
    pools = dict.fromkeys(pool for pool, _ in cluster.policy.confined(pod.namespace))
    verdicts = {pool: verdict_on(cluster, pod, node, pool) for pool in pools}
    return [pool for pool, verdict in verdicts.items() if verdict and verdict.breach is Breach.STRAY]


def _confined(placement: Placement, pool: DeclaredPool) -> Placement:
    terms = (replace(term, expressions=term.expressions + pool.selector) for term in placement.affinity or (Term(),))
    untolerated = [guard for guard in pool.guards if not tolerates_guard(placement, guard)]
    return remedies.tolerating(replace(placement, affinity=tuple(terms)), untolerated)


class PodOutsidePool(Check[Pod]):
    scope = Scope.BOUND_POD
    needs = ("Node", "Pod")

    def wanted(self, settings: Settings) -> bool:
        return any(pool.confine for pool in settings.pools)

    def depends_on(self, node: NodeFacts) -> object:
        return node.node.uid, node.pools

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.policy.confined(pod.namespace) and _left(cluster, pod))

    def witnessed(self, cluster: Cluster, pod: Pod) -> bool:
        return True

    def excused(self, cluster: Cluster, pod: Pod) -> bool:
        return not self.holds(cluster, pod)

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        pools = [cluster.policy.pools[name] for name in _left(cluster, pod)]
        keys = {wish.key for pool in pools for wish in pool.selector}
        labels = (
            parse_selector(entry.namespace_labels or "") or () for pool in pools for entry in pool.settings.confine
        )
        marks = {wish.key for selector in labels for wish in selector}
        node = cluster.change(cluster.node_of(pod).node, *label_aspects(keys))
        namespace = cluster.change(cluster.namespace(pod.namespace), *label_aspects(marks))
        relabelled = latest(*(cause for cause in (node, namespace) if cause and cause.verb == "update"))
        created = cluster.change(pod)
        if relabelled and (created is None or created.order < relabelled.order):
            return relabelled
        return template_or_creation(cluster, pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        names = _left(cluster, pod)
        pools = " and ".join(map(pool_title, names))
        workload = cluster.workload_of(pod)
        wanted = workload.placement if workload else pod.placement
        for name in names:
            wanted = _confined(wanted, cluster.policy.pools[name])
        selectors = ", ".join(cluster.policy.pools[name].settings.nodes for name in names)
        if not cluster.any_node(accepts, wanted):
            advice = "No node of the pool would take this pod. First add one, or correct the labels or its selector."
            remedy = remedies.steps(remedies.kubectl("get", "nodes", "-l", selectors), remedies.note(advice))
        elif workload and pod.of_daemonset and wanted.tolerations != workload.placement.tolerations:
            advice = (
                f"If this DaemonSet belongs behind the guards of the pool, make it select {selectors} and tolerate "
                "them. If not, narrow confine, or add an exception."
            )
            look = remedies.kubectl("-n", pod.namespace, "describe", f"daemonset/{workload.name}")
            remedy = remedies.steps(look, remedies.note(advice))
        elif workload and labels_match(workload.placement, cluster.node_of(pod)):
            remedy = remedies.patch(workload, wanted)
        elif workload:
            remedy = moving.place_again(cluster, pod)
        else:
            advice = f"First make its manifest select {selectors} and tolerate the guards of the pool."
            remedy = remedies.steps(remedies.note(advice), moving.place_again(cluster, pod))
        return Finding(
            pool_severity(cluster, names),
            f"{pod_family(pod)} run outside {pools}",
            f"{pod_title(pod)} is confined to {pools} ({selectors}), but {runs_on(pod)} {pod.node}.",
            remedy,
            group=(*group_of(pod), *names),
            pools=tuple(names),
        )
