"""A pod is on a dedicated master only because it tolerates every taint.

A toleration without a key covers the guard too, which its author seldom meant. The pod's selector and affinity would
accept a node that is not a master, so it did not ask to be there. Mirror pods, DaemonSet pods and pods in platform
namespaces (`kube-*`, `openshift`, `openshift-*`, and `platform_namespaces`) are left alone.

Severity: warning; info for `kubectl debug node` pods.

Remedy: replace the toleration with ones that name the taints the pod needs, then move the pod.
"""

from streamer.model.checkpoint import MASTERS
from streamer.model.objects import Pod
from streamer.model.violations import Cause
from streamer.policy.declared import Breach
from streamer.policy.verdicts import on_master
from streamer.rules import moving, remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Scope
from streamer.rules.questions import group_of
from streamer.rules.wording import dedication, pod_family, pod_title, runs_on


class Blanket(OnMasters, Check[Pod]):
    scope = Scope.BOUND_POD
    with_the_arbiter = True
    needs = ("Node", "Scheduler", "Pod")
    may_be_deliberate = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        master = cluster.node_of(pod)
        return master.dedicated and on_master(cluster, pod, master).breach is Breach.BLANKET

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        arrival = cluster.arrival(pod, MASTERS)
        return arrival.cause if arrival.while_schedulable else cluster.change(pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        master = cluster.node_of(pod)
        debug = pod.name.startswith("node-debugger-")
        source = f"{pod.owner.kind} {pod.owner.name}, or of what owns it" if pod.owner else "this pod"
        advice = f"First replace the key-less toleration in the manifest of {source}, or the pod may come back."
        return Finding(
            "info" if debug else "warning",
            f"{pod_family(pod)} reach dedicated masters by tolerating every taint",
            f"{pod_title(pod)} {runs_on(pod)} master {master.name} only because it has a toleration without a key; its "
            f"selector and affinity would accept other nodes.{dedication(master)}",
            remedies.steps(() if debug else remedies.note(advice), moving.place_again(cluster, pod)),
            group=group_of(pod),
        )
