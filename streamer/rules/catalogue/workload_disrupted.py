"""Pods were taken from a workload, and it has been below its budget, or down, for a minute.

They were evicted, deleted, preempted or ended by a kubelet, and their replacements are not ready. Its own rollouts and
scaling do not count, and nor does a crash. The cause is the change behind the departures, so one bad taint is one
incident, however many workloads it hits. A preemptor of another namespace is not named here: `explain` names it.

Severity: warning; info for a single replica with no budget.

Remedy: `streamer why` says what holds the replacements up. Undo the cause only if it was a mistake.
"""

from streamer.model.departures import Going
from streamer.model.objects import Deployment, StatefulSet
from streamer.model.text import count
from streamer.model.times import HOUR, iso
from streamer.model.violations import Cause, Finding, Violation
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.wording import workload_title
from streamer.scheduling.budgets import Allowance
from streamer.scheduling.next_pod import next_pod


def _unmended(cluster: Cluster, workload: Deployment | StatefulSet) -> list[Going]:
    """A pod that was not ready is no loss, unless its node had failed under it."""
    return [
        going
        for going in cluster.departures(workload)
        if not going.mended
        and (going.was_ready or going.how in ("tainted", "node-deleted"))
        and not cluster.passed(going.time + HOUR)
    ]


def _ready(cluster: Cluster, workload: Deployment | StatefulSet) -> int:
    return sum(pod.live and not pod.unready for pod in cluster.pods_of(workload))


def _budgets(cluster: Cluster, workload: Deployment | StatefulSet) -> list[Allowance]:
    return cluster.allowances(next_pod(workload, cluster))


def _suffers(cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
    ready = _ready(cluster, workload)
    if ready >= (1 if workload.replicas is None else workload.replicas):
        return False
    return ready == 0 or any(each.healthy < each.desired for each in _budgets(cluster, workload))


class Disrupted(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        return bool(_unmended(cluster, workload)) and _suffers(cluster, workload)

    def lingers(self, cluster: Cluster, workload: Deployment | StatefulSet, opened: Violation) -> bool:
        return _suffers(cluster, workload)

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        return _unmended(cluster, workload)[-1].cause

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        title = workload_title(workload)
        goings = _unmended(cluster, workload)
        budgets = _budgets(cluster, workload)
        last = goings[-1]
        wanted = 1 if workload.replicas is None else workload.replicas
        below = "".join(f" Its {each}." for each in budgets if each.healthy < each.desired)
        target = f"{workload.kind}/{workload.namespace}/{workload.name}"
        return Finding(
            "info" if wanted == 1 and not budgets else "warning",
            "Workloads have lost pods that they need",
            f"{title} has {_ready(cluster, workload):,} of {count(wanted, 'pod')} ready.{below} At {iso(last.time)}, "
            f"{last.pod.name} on {last.node} {last.words}.",
            remedies.steps(
                remedies.kubectl("-n", workload.namespace, "get", "pods", "-o", "wide"),
                remedies.note(
                    f"streamer why {target} says what holds the new pods up. streamer explain has the story."
                ),
            ),
            group=(last.node,),
        )
