"""A DaemonSet that the policy requires has no working pod on a node.

A security agent that skips six nodes still looks healthy, because its controller counts only the nodes that it is
eligible for. This holds for each steady node that the entry of `required_daemonsets` selects, whatever the reason, and
in place of `daemonset-pod-missing` and `daemonset-blocked-by-taint`. If the DaemonSet does not exist, there is one
violation, with no node. A node that has been leaving for more than an hour counts as any other. The cluster gets a
minute to mend it. A pod that is there gets 15 minutes to become Ready.

Severity: the entry's, which is critical unless set.

Remedy: the message gives the reason. Where a taint is in the way, tolerate it.
"""

from streamer.model.objects import Pod
from streamer.model.settings import RequiredDaemonSet, Settings
from streamer.model.times import STUCK
from streamer.model.violations import Cause, Severity
from streamer.policy.inferred import FARGATE
from streamer.rules import remedies
from streamer.rules.api import ByEligibility, Check, Cluster, Finding, Pair, Scope
from streamer.rules.blame import own_change, shut_out_by
from streamer.rules.leaving import has_overstayed
from streamer.rules.missing_daemon_pod import missing_pod
from streamer.rules.questions import fails_imposed, group_of
from streamer.scheduling.taints import untolerated


def _never_ready(cluster: Cluster, pair: Pair) -> Pod | None:
    """Its pod on the node, if none there has been Ready for 15 minutes. The node's own downtime does not count."""
    pods = [pod for pod in cluster.daemon_pods(pair.daemon.obj, pair.node.name) if pod.node and not pod.finished]
    if not pods or not all(pod.unready for pod in pods):
        return None
    since = max(
        cluster.node_of(pair).node.ready_since,
        *(pod.unready_since or pod.terminating_since or pod.created for pod in pods),
    )
    return min(pods, key=lambda pod: pod.name) if since and cluster.passed(cluster.stamped(since) + STUCK) else None


def _not_ready(pair: Pair, pod: Pod, severity: Severity) -> Finding:
    return Finding(
        severity,
        f"Required {pair.daemon.title} is not Ready on nodes",
        f"{pair.daemon.title} is required on {pod.node}. Its pod {pod.name} is there, but has not been Ready for "
        "more than 15 minutes.",
        remedies.steps(
            remedies.kubectl("-n", pod.namespace, "describe", f"pod/{pod.name}"),
            remedies.kubectl("-n", pod.namespace, "logs", pod.name, "--all-containers", "--tail=50"),
        ),
        group=group_of(pair.daemon.obj),
    )


class MissingOnNode(ByEligibility, Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet", "Pod")
    self_mending = True

    def wanted(self, settings: Settings) -> bool:
        return bool(settings.required_daemonsets)

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        return pair.required is not None and (pair.has_pod is False or _never_ready(cluster, pair) is not None)

    def may_open(self, cluster: Cluster, pair: Pair) -> bool:
        node = cluster.node_of(pair)
        return node.steady or (node.node.ready and has_overstayed(cluster, node.node))

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        if pair.has_pod:
            return None  # its image or its settings may be to blame, and Streamer sees neither
        return shut_out_by(cluster, pair) if pair.refusal else own_change(cluster, pair.daemon.obj)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        assert pair.required
        if unready := _never_ready(cluster, pair):
            return _not_ready(pair, unready, pair.required.severity)
        daemonset = pair.daemon.obj
        blocking = untolerated(pair.daemon.placement, pair.node.lasting)
        look = remedies.kubectl("-n", daemonset.namespace, "describe", f"daemonset/{daemonset.name}")
        problem = f"Required {pair.daemon.title} is missing from nodes"
        opening = f"{pair.daemon.title} is required on {pair.node.name}, and has no pod there."
        why = f"It is kept off because {pair.refusal}."
        if FARGATE in blocking:
            remedy = remedies.steps(look, remedies.note("Fargate runs no DaemonSet. Run its work there as a sidecar."))
        elif pair.refusal and pair.refusal.by == "taint":
            remedy = remedies.patch(daemonset, remedies.tolerating(daemonset.placement, blocking))
        elif pair.refusal:
            remedy = remedies.steps(
                look,
                remedies.note("Widen its selector or affinity, or narrow the nodes on which the policy requires it."),
            )
        elif fails_imposed(pair):
            why = f"That node lacks {pair.daemon.imposed}."
            remedy = remedies.steps(look, remedies.note("The violation default-selector-conflict has the fix."))
        else:
            return missing_pod(cluster, pair, pair.required.severity, problem, opening)
        return Finding(pair.required.severity, problem, f"{opening} {why}", remedy, group_of(daemonset))


class Absent(Check[RequiredDaemonSet]):
    scope = Scope.ABSENT_DAEMONSET
    needs = ("DaemonSet",)
    self_mending = True

    def wanted(self, settings: Settings) -> bool:
        return bool(settings.required_daemonsets)

    def holds(self, cluster: Cluster, entry: RequiredDaemonSet) -> bool:
        return True

    def cause(self, cluster: Cluster, entry: RequiredDaemonSet) -> Cause | None:
        return cluster.deletion("DaemonSet", entry.namespace, entry.name)

    def describe(self, cluster: Cluster, entry: RequiredDaemonSet) -> Finding:
        title = f"DaemonSet {entry.namespace}/{entry.name}"
        return Finding(
            entry.severity,
            f"Required {title} does not exist",
            f"{title} is required, and does not exist, so it runs on no node.",
            remedies.steps(
                remedies.kubectl("-n", entry.namespace, "get", "daemonsets"),
                remedies.note("Install it again from its chart or its manifest."),
            ),
            group=(entry.namespace, entry.name),
        )
