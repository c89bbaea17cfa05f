"""An ordinary pod runs on a dedicated master.

The pod is live, is no mirror pod, and has neither a toleration that names a guard key nor a key-less one that covers
the guard's effect. It got there while the guard was missing, by `nodeName`, or before the master became dedicated.
The guard's return evicts nothing, so it does not resolve this. Also reported: such a pod seen to bind to any cordoned
master without tolerating the cordon. A pod that is seen to bind to a dedicated master is reported however soon it goes,
and however new the master is.

Severity: critical; warning if the pod was seen there while the master was schedulable; info for `oc debug` pods.

Remedy: restore the guard, then move the pod, by a restart of its workload or an eviction. If it belongs there, give
it a toleration that names the guard.
"""

from streamer.model.checkpoint import MASTERS
from streamer.model.objects import Pod
from streamer.model.violations import Cause, Severity
from streamer.policy.declared import Breach
from streamer.policy.verdicts import on_master
from streamer.rules import moving, remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Scope
from streamer.rules.wording import dedication, pod_title, runs_on
from streamer.scheduling.taints import CORDON, untolerated


class PodOnMaster(OnMasters, Check[Pod]):
    scope = Scope.BOUND_POD
    with_the_arbiter = True
    needs = ("Node", "Scheduler", "Pod")
    cause_may_follow = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        master = cluster.node_of(pod)
        if on_master(cluster, pod, master).breach is not Breach.ON_MASTER:
            return False
        if master.dedicated:
            return True
        return bool(untolerated(pod.placement, (CORDON,))) and cluster.arrival(pod, MASTERS).while_cordoned

    def witnessed(self, cluster: Cluster, pod: Pod) -> bool:
        return cluster.node_of(pod).dedicated and cluster.arrival(pod, MASTERS).seen

    def excused(self, cluster: Cluster, pod: Pod) -> bool:
        return not self.holds(cluster, pod)

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        return cluster.arrival(pod, MASTERS).cause

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        master = cluster.node_of(pod)
        arrival = cluster.arrival(pod, MASTERS)
        lenient = arrival.while_schedulable or not master.dedicated
        severity: Severity = "info" if pod.debug else "warning" if lenient else "critical"
        if master.dedicated:
            problem = f"Ordinary pods run on dedicated master {master.name}"
            message = f"{pod_title(pod)} {runs_on(pod)} master {master.name}.{dedication(master)}"
            message += " The pod tolerates no guard."
        else:
            problem = f"Pods were bound to master {master.name} while it was cordoned"
            message = f"{pod_title(pod)} was bound to master {master.name} while it was cordoned."
        advice = ""
        workload = cluster.workload_of(pod)
        if pod.debug:
            message += " It is an `oc debug` pod, which should go when its shell exits."
        elif arrival.preset or (workload and workload.placement.node_name == master.name):
            message += " It was created with nodeName, which bypasses the scheduler."
            advice = "Take nodeName out of whatever creates this pod, or it will come back."
        elif pod.owner is None:
            advice = "This pod has no controller, so nothing will create it again."
        if arrival.while_schedulable:
            message += " It dates from when the master was schedulable."
        remedy = remedies.steps(
            remedies.guard_every_master(cluster, master),
            moving.move(cluster, pod) if master.dedicated and not pod.debug else moving.place_again(cluster, pod),
            remedies.note(advice),
        )
        return Finding(severity, problem, message, remedy, group=() if master.dedicated else ("cordoned",))
