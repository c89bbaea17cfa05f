"""A Pending pod has found no node for 15 minutes.

No node could ever accept it, or the scheduler has called it `Unschedulable` for that long, and no other rule explains
why. Until then an autoscaler may be making a node, unless the cluster has nothing but masters or the pod asks for one.
The surge pod of a DaemonSet counts too. A gated pod, and a placeholder of negative priority, are meant to wait.

Severity: warning; info for a Job's pod, or one with no owner, that lacks only free room, since that is a queue.

Remedy: the message is the conclusion of `streamer why`, with the nearest node and what would let the pod in. It names a
rollout that waits for its own old pods as a deadlock. If the template has been mended since, delete the pod.
"""

from collections.abc import Iterator

from streamer.model.checkpoint import FormerNode
from streamer.model.objects import HOSTNAME, ZONE, DaemonSet, Deployment, Pod, StatefulSet
from streamer.model.stages import Stage, stage_of
from streamer.model.text import count
from streamer.model.times import GRACE, MINUTE, STUCK, millis
from streamer.model.violations import Cause, Finding, Subject, Violation, latest
from streamer.policy.inferred import inferred_pool
from streamer.policy.roles import asks_for_master
from streamer.rules import remedies, stranded
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.prospects import Harm, Prospect, StuckPods
from streamer.rules.questions import fits_nowhere, group_of, stranded_by_selector, stranded_by_spelling
from streamer.rules.stuck_nodes import waits_for_a_stuck_node
from streamer.rules.wording import deadlock, pod_family, pod_title, workload_title
from streamer.scheduling.explanation import Explanation
from streamer.scheduling.filters.taint_toleration import OutOfService, Untolerated
from streamer.scheduling.judge import Effort, Host
from streamer.scheduling.next_pod import is_current, next_pod
from streamer.scheduling.packing import nodes_needed
from streamer.scheduling.pod_request import Needs, needs_of, request_of
from streamer.scheduling.taints import CORDON

EXPLAINS = ("workload-fits-no-node",)
_QUEUED = "queued"
_JUST_BEFORE = 10 * MINUTE  # a node's pods are made again within this long of its end


def _hopeless(cluster: Cluster, pod: Pod) -> bool:
    return cluster.masters_only or asks_for_master(pod.placement)


def _waited_too_long(cluster: Cluster, pod: Pod) -> bool:
    if fits_nowhere(cluster, pod):
        since = cluster.stamped(pod.refused_since) if pod.refused_since else cluster.since(pod, "created", pod.created)
        return _hopeless(cluster, pod) or cluster.passed(since + STUCK)
    return (
        bool(pod.refused_since)
        and cluster.passed(cluster.stamped(pod.refused_since) + STUCK)
        and not waits_for_a_stuck_node(cluster, pod)
        # A dump with only some of the pods may be stitched from several moments, so the scheduler's word is not enough.
        and (cluster.knows("Pod", "") or not cluster.why(pod).fits)
    )


def _what_took_its_place(cluster: Cluster, pod: Pod) -> Cause | None:
    """A cordon or a taint that alone keeps it off a node; or what changed just before the scheduler gave up."""
    why = cluster.why(pod)
    began = cluster.stamped(pod.refused_since)
    taints = [
        (why.only_refused_by(each), each.taints) for each in why.refused if isinstance(each, Untolerated | OutOfService)
    ]
    # A pool that was guarded long ago did not cause today's shortage elsewhere, so only a cordon counts at any age.
    cordons = [cluster.survey(stranded.last_tainting, each) for each in taints if each[1] == (CORDON,)]
    recent = [cluster.survey(stranded.last_tainting, each) for each in taints]
    recent.append(cluster.change(cluster.workload_of(pod), "template", "replicas"))
    former = cluster.survey(_former_node, needs_of(pod, cluster).nameless())
    if former and former.deleted:
        recent.append(cluster.deletion("Node", "", former.node.name))
    just_before = [cause for cause in recent if cause and began - _JUST_BEFORE <= millis(cause.time) <= began + GRACE]
    return latest(*just_before) or latest(*cordons)


def _former_node(cluster: Cluster, needs: Needs) -> FormerNode | None:
    return cluster.former_node(needs)


def _mended_template(cluster: Cluster, pod: Pod, why: Explanation) -> str:
    """A StatefulSet never replaces a pod that is not Ready, so that pod outlasts the mending of its template."""
    workload = cluster.workload_of(pod)
    if not isinstance(workload, StatefulSet) or (is_current(pod, workload) and not fits_nowhere(cluster, pod)):
        return ""
    if workload.strategy and pod.name in workload.pod_names()[: workload.strategy.partition]:
        return ""  # below the partition, it would be made from the old template again
    made = next_pod(workload, cluster, name=pod.name)
    if request_of(made, cluster).doubts != why.doubts or not cluster.why(made).fits:
        return ""
    return f" The template of {workload_title(workload)} has been mended since, and a new pod would fit."


def _deadlock(cluster: Cluster, pod: Pod) -> str:
    workload = cluster.workload_of(pod)
    if not isinstance(workload, Deployment) or workload.strategy is None or not pod.owner:
        return ""
    old = [
        each
        for each in cluster.pods_of(workload)
        if each.node and each.owner != pod.owner and each.created <= pod.created
    ]
    if not old or not cluster.fits_without(pod, old):
        return ""
    return f" {deadlock(workload)}"


def _is_surge(cluster: Cluster, pod: Pod) -> bool:
    """Whether a DaemonSet's pod waits beside its old one. For a node that has none, `daemonset-pod-missing` speaks."""
    daemonset = cluster.workload_of(pod)
    if not isinstance(daemonset, DaemonSet) or not pod.pinned:
        return False
    return any(other.node and other.live for other in cluster.daemon_pods(daemonset, pod.pinned))


class FitsNoNode(Check[Pod]):
    scope = Scope.PENDING_POD
    needs = ("Node", "Pod")
    self_mending = True
    with_daemon_pods = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        if pod.of_daemonset and not _is_surge(cluster, pod):
            return False
        meant_to_wait = pod.priority < 0 or stage_of(pod).stage is Stage.GATED
        return (
            not meant_to_wait
            and pod.live
            and _waited_too_long(cluster, pod)
            and not stranded_by_spelling(cluster, pod)
            and not stranded_by_selector(cluster, pod.namespace, pod.placement)
        )

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        if fits_nowhere(cluster, pod):
            return stranded.cause_for(cluster, pod, needs_of(pod, cluster).nameless())
        return _what_took_its_place(cluster, pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        why = cluster.why(pod)
        look = remedies.kubectl("-n", pod.namespace, "describe", f"pod/{pod.name}")
        message = f"{pod_title(pod)} {why.conclusion}"
        remedy = remedies.steps(look, remedies.note(why.advice))
        if why.fits or not cluster.all_nodes_known:
            message = f'{pod_title(pod)} has found no node for 15 minutes. The scheduler says: "{pod.unschedulable}"'
            remedy = remedies.steps(
                look, remedies.note("Streamer cannot see what is in the way. The events may say more.")
            )
        elif mended := _mended_template(cluster, pod, why):
            message = message + mended
            remedy = remedies.delete(pod)
        elif fits_nowhere(cluster, pod):
            found = stranded.why_stranded(cluster, needs_of(pod, cluster).nameless())
            if asks_for_master(pod.placement) and not cluster.masters():
                message = f"{pod_title(pod)} fits no node: it asks for a master, and this cluster shows none."
            elif found.near_miss:  # the node that once accepted it is the one to mend
                message = f"{pod_title(pod)} {why.verdict}{found.near_miss}"
            remedy = stranded.way_out(cluster, pod, found)
        elif stuck := _deadlock(cluster, pod):
            advice = "Add a node for the new pod or, if the service can spare one replica, set maxUnavailable to 1."
            if any(refusal.by == "claim-in-use" for refusal in why.refused):
                advice = "No new node would help. If the service can be down for a moment, use the strategy Recreate."
            message = message + stuck
            remedy = remedies.steps(look, remedies.note(advice))
        if event := cluster.last_event(pod, "NotTriggerScaleUp"):
            message += f' The autoscaler says: "{event.message}"'
        if why.lacks_only_room and (pod.owner is None or pod.owner.kind == "Job"):
            return Finding("info", f"{pod_family(pod)} wait for room", message, remedy, group_of(pod), _QUEUED)
        return Finding("warning", f"{pod_family(pod)} fit no node", message, remedy, group_of(pod))

    def outdated(self, cluster: Cluster, pod: Pod, opened: Violation) -> bool:
        """A pod in a queue becomes a fault once no node could ever take it."""
        return opened.case == _QUEUED and fits_nowhere(cluster, pod)


def _way_out(cluster: Cluster, stuck: StuckPods) -> str:
    like = stuck.like
    nearest = stuck.why.nearest
    if like is None or (nearest and all(each.effort is Effort.MEND_THE_NODE for each in nearest.refusals)):
        if nearest and any(refusal.by == "volume" for refusal in nearest.refusals):
            return "Its volume cannot move. Keep a replica with a volume elsewhere, or keep a node where the volume is."
        return stuck.why.advice or "Add a node that accepts it first."
    agents = [pod for pod in cluster.pods_on(like.name) if not (pod.ordinary or pod.finished)]
    number = nodes_needed(stuck.pods, like, agents)
    nodes = "one node" if number == 1 else f"{number:,} nodes"
    zone = like.node.labels.get(ZONE)
    return f"Add {nodes}{f' in {zone}' if zone else ''} first, like {like.name}."


def _group_of(host: Host) -> str:
    """Returns a selector for the nodes that are like this one."""
    return inferred_pool(host.node) or f"{HOSTNAME}={host.node.labels.get(HOSTNAME, host.name)}"


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for stuck in prospect.stuck:
        kind, namespace, name = stuck.workload
        title = f"{kind} {namespace}/{name}"
        why = stuck.why
        if len(stuck.pods) > 1:
            which = f"{count(len(stuck.pods), 'new pod')} of {title}"
        elif kind == "StatefulSet":
            which = f"Pod {stuck.pods[0].name} of {title}"
        else:
            which = f"A new pod of {title}"
        message = f"{which} would fit none of {count(len(why.nodes.hosts), 'node')}: {why.reasons}."
        advice = _way_out(cluster, stuck)
        if stuck.preempted:
            message += " It would have been preempted."
        if stuck.deadlocked:
            message += f" {deadlock(stuck.deadlocked)}"
            advice += " Or set maxUnavailable to 1, if the service can spare a replica."
        if stuck.like and why.lacks_only_room:
            message += f' If an autoscaler adds such nodes, configure `autoscaled: ["{_group_of(stuck.like)}"]`.'
        finding = Finding(
            "warning",
            f"Pods of {title} would have nowhere to go",
            message,
            remedies.note(advice),
            stuck.workload,
        )
        yield Harm(Subject(kind, namespace, name), "", finding)
