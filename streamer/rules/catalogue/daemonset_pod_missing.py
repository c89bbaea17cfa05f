"""A DaemonSet has no pod on a healthy node that it is eligible for.

Its controller looks at neither resources nor ports, so the pod may be Pending for good; or admission or a quota may
be refusing it; or its old pod may have been terminating for an hour. The node must be Ready, uncordoned and free of
transient taints for this to open, and the cluster gets a minute to mend it. Where an imposed selector is to blame,
`default-selector-conflict` is reported instead.

Severity: warning.

Remedy: the message quotes the API server's refusal or the scheduler's reason, and the fix goes by that.
"""

from streamer.model.stages import PATIENCE, Stage
from streamer.model.violations import Cause
from streamer.rules.api import ByEligibility, Check, Cluster, Finding, Pair, Scope
from streamer.rules.blame import own_change
from streamer.rules.missing_daemon_pod import missing_pod
from streamer.rules.questions import fails_imposed


def _only_pod_never_ends(cluster: Cluster, pair: Pair) -> bool:
    pods = cluster.daemon_pods(pair.daemon.obj, pair.node.name)
    if len(pods) != 1 or not pods[0].terminating_since:
        return False
    return cluster.passed(cluster.stamped(pods[0].terminating_since) + PATIENCE[Stage.GONE])


class Missing(ByEligibility, Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        if pair.refusal is not None or pair.required:
            return False
        lacks_pod = _only_pod_never_ends(cluster, pair) if pair.has_pod else pair.has_pod is False
        return lacks_pod and not fails_imposed(pair)

    def may_open(self, cluster: Cluster, pair: Pair) -> bool:
        return cluster.node_of(pair).steady

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return own_change(cluster, pair.daemon.obj)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        problem = f"{pair.daemon.title} lacks pods on nodes that it is eligible for"
        opening = f"{pair.daemon.title} is eligible for {pair.node.name} but has no pod there."
        return missing_pod(cluster, pair, "warning", problem, opening)
