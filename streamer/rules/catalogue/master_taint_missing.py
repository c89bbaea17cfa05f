"""A dedicated master has no guard taint.

The taint is all that keeps ordinary pods off a master. Pods that land while it is gone stay after it returns, and
compete with etcd and the API server. A master seen to lose its guard is reported however briefly it was gone.

Severity: critical.

Remedy: put back the guard that this cluster uses. If the masters are meant to run workloads, set
`mastersSchedulable` (OpenShift) or `masters: schedulable` in Streamer's configuration.
"""

from streamer.model.times import duration
from streamer.model.violations import Cause
from streamer.policy.nodes import NodeFacts
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Scope
from streamer.rules.questions import last_unguarded_period
from streamer.rules.wording import dedication


class Unguarded(OnMasters, Check[NodeFacts]):
    scope = Scope.NODE
    with_the_arbiter = True
    needs = ("Node", "Scheduler")

    def holds(self, cluster: Cluster, master: NodeFacts) -> bool:
        return master.dedicated and not master.guards

    def witnessed(self, cluster: Cluster, master: NodeFacts) -> bool:
        period = last_unguarded_period(cluster, master)
        return bool(period and period.lost)

    def excused(self, cluster: Cluster, master: NodeFacts) -> bool:
        return not master.dedicated

    def cause(self, cluster: Cluster, master: NodeFacts) -> Cause | None:
        period = last_unguarded_period(cluster, master)
        return period.cause if period else None

    def describe(self, cluster: Cluster, master: NodeFacts) -> Finding:
        period = last_unguarded_period(cluster, master)
        remedy = remedies.restore_guard(cluster, master)
        if period and period.lost:
            what = f"lost its guard taint {', '.join(map(str, period.lost))}"
        else:
            what = f"lacks its guard taint {', '.join(map(str, remedies.guards_for(cluster, master)))}"
        effect = "Any pod can be scheduled on it."
        if master.guards and period and period.end is not None:
            # After a restart both changes arrive together, which says nothing about how far apart they were made.
            timed = period.cause and not period.cause.earliest
            after = f" after {duration(period.end - period.start)}" if timed else ""
            effect = f"The taint was back{after}, but pods that landed meanwhile stay."
            remedy = remedies.steps(
                remedies.kubectl("get", "pods", "-A", "--field-selector", f"spec.nodeName={master.name}"),
                remedies.note("The taint is back. Each pod that got in is reported as pod-on-master."),
            )
        message = f"Master {master.name} {what}.{dedication(master)} {effect}"
        return Finding("critical", f"Master {master.name} {what}", message, remedy)
