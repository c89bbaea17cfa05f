"""A DaemonSet has no pod on a healthy node that it is eligible for.

Its controller looks at neither resources nor ports, so the pod may be Pending for good; or admission or a quota may
be refusing it. The node must be Ready, uncordoned and free of transient taints for this to open, and the cluster gets
a minute to mend it. Where an imposed selector is to blame, `default-selector-conflict` is reported instead.

Severity: warning.

Remedy: the message quotes the scheduler's reason; the command shows the events behind it.
"""

from streamer.model.violations import Cause
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Pair, Scope
from streamer.rules.blame import own_change
from streamer.rules.questions import fails_imposed, group_of
from streamer.rules.wording import why_no_pod


class Missing(Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "DaemonSet", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        return pair.has_pod is False and pair.refusal is None and not pair.required and not fails_imposed(pair)

    def may_open(self, cluster: Cluster, pair: Pair) -> bool:
        return pair.node.steady

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return own_change(cluster, pair.daemon.obj)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        why, about = why_no_pod(cluster, pair)
        return Finding(
            "warning",
            f"{pair.daemon.title} lacks pods on nodes that it is eligible for",
            f"{pair.daemon.title} is eligible for {pair.node.name} but has no pod there. {why}",
            remedies.see_events(pair.daemon.obj.namespace, about),
            group=group_of(pair.daemon.obj),
        )
