"""All replicas of a Deployment or StatefulSet are in one place, so one failure takes them all.

For an hour, its two or more live replicas have all been on one node, or all in one domain of its own hard spread
constraint, although another steady node could take one. In a dump, the hour counts from when the youngest was made.
The scheduler never moves a pod, so this stays after the nodes that were missing are back.

Severity: warning if it has such a constraint, a budget or a `system-` priority class; otherwise info.

Remedy: restart it, which places its pods again, and give it a spread constraint if it has none.
"""

from streamer.model.objects import HOSTNAME, NO_DEMANDS, Deployment, Pod, StatefulSet, Workload
from streamer.model.times import GRACE, HOUR
from streamer.model.violations import Cause, Finding
from streamer.policy.nodes import NodeFacts
from streamer.rules import moving, remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.questions import group_of
from streamer.rules.wording import workload_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.pod_request import Needs, request_of


def _live(cluster: Cluster, workload: Workload) -> list[Pod]:
    pods = [pod for pod in cluster.pods_of(workload) if pod.live and cluster.node(pod.node)]
    return sorted(pods, key=lambda pod: pod.name)


def _labels_to_spread_over(workload: Workload) -> list[str]:
    """An empty label stands for the nodes themselves."""
    return ["", *(spread.key for spread in (workload.demands or NO_DEMANDS).spread)]


def _shared_label(cluster: Cluster, workload: Workload) -> str | None:
    return next((label for label in _labels_to_spread_over(workload) if not cluster.spread_over(workload, label)), None)


def _other_node_takes(about: tuple[Needs, str], node: NodeFacts) -> bool:
    return node.steady and node.name != about[1] and accepts(about[0], node)


def _could_move(cluster: Cluster, workload: Workload, pod: Pod) -> bool:
    request = request_of(pod, cluster)
    if request.doubts or workload.placement.node_name or any(term.key == HOSTNAME for term in request.demands.near):
        return False
    shared = [cluster.get("PersistentVolumeClaim", pod.namespace, name) for name in workload.claims]
    if not all(claim and claim.many_nodes for claim in shared):
        return False
    return cluster.any_node(_other_node_takes, (request.needs.nameless(), pod.node))


def _youngest(cluster: Cluster, workload: Workload) -> int:
    return cluster.stamped(max(max(pod.created, pod.terminating_since) for pod in cluster.pods_of(workload)))


class NotSpread(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Node", "Pod")
    may_be_deliberate = True

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        if (workload.replicas or 0) < 2 or _shared_label(cluster, workload) is None:
            return False
        pods = _live(cluster, workload)
        one_of_each_sort = {(pod.node, pod.placement, pod.demands, pod.claims): pod for pod in pods}.values()
        return (
            len(pods) > 1
            and cluster.passed(_youngest(cluster, workload) + HOUR)
            and any(_could_move(cluster, workload, pod) for pod in one_of_each_sort)
        )

    def wait(self, cluster: Cluster, workload: Deployment | StatefulSet) -> int:
        """If old pods have only now come to be alone, or another node has only now come, the hour is still to pass."""
        made = max(
            _youngest(cluster, workload) + HOUR if cluster.pods_of(workload) else 0,
            cluster.since(workload, "created", 0),
        )
        return HOUR if cluster.passed(made + GRACE) else GRACE

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        return cluster.change(workload, "template", "replicas")

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        title = workload_title(workload)
        pods = _live(cluster, workload)
        label = _shared_label(cluster, workload)
        constrained = len(_labels_to_spread_over(workload)) > 1
        meant_to_last = (
            constrained or workload.placement.priority_class.startswith("system-") or cluster.allowances(pods[0])
        )
        place = f"on {pods[0].node}, though another node could take one"
        advice = ""
        if label:
            domain = cluster.node_of(pods[0]).node.labels.get(label, "")
            place = f"in {label}={domain}, though its own constraint spreads it by that label"
            if cluster.node_sets().domains(label).keys() <= {domain, None}:
                advice = f"First add a node with another {label}. Then set minDomains, or this can happen again."
        elif not constrained:
            advice = "Give it a topologySpreadConstraint or an anti-affinity, or this can happen again."
        return Finding(
            "warning" if meant_to_last else "info",
            f"The replicas of {title} are not spread",
            f"All {len(pods):,} replicas of {title} are {place}. One failure or reboot there takes them all.",
            remedies.steps(remedies.note(advice), moving.place_again(cluster, pods[-1])),
            group=group_of(workload),
        )
