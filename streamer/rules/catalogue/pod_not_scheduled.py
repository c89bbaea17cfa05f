"""No scheduler has bound a pod, or refused it, for two minutes.

Some node could take the pod, so the scheduler is down, has fallen behind, or does not exist. All the pods that wait for
one scheduler are one incident. A gated pod is meant to wait.

Severity: critical for the default scheduler; warning for one that reports an error, and for a name that has bound no
pod; info for another scheduler that has, since it may keep a queue.

Remedy: see whether the scheduler runs, or correct `schedulerName`.
"""

from streamer.model.objects import Pod
from streamer.model.stages import PATIENCE, Stage, stage_of
from streamer.model.times import iso
from streamer.model.violations import SHARED_FAULT, Cause, Finding, Severity
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope, TrialPod
from streamer.rules.blame import template_or_creation
from streamer.rules.questions import fits_nowhere
from streamer.rules.stalls import scheduler_of, why_not_scheduled
from streamer.rules.wording import pod_title


def _own_scheduler(pod: Pod) -> str:
    return pod.demands.scheduler if pod.demands else ""


class NotScheduled(Check[Pod]):
    scope = Scope.PENDING_POD
    needs = ("Node", "Pod")

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        stage, since = stage_of(pod)
        # A log of the first release kept neither a pod's gates nor the time of a refusal.
        if stage is not Stage.NOT_SCHEDULED or pod.demands is None or isinstance(pod, TrialPod):
            return False
        return cluster.passed(cluster.since(pod, "created", since) + PATIENCE[stage]) and not fits_nowhere(cluster, pod)

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        """A pod's release is to blame only for naming a scheduler that nobody has seen at work."""
        name = _own_scheduler(pod)
        return template_or_creation(cluster, pod) if name and cluster.newest_bound_by(name) is None else None

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        name = scheduler_of(pod)
        newest = cluster.newest_bound_by(_own_scheduler(pod))
        acted = f"The newest pod that it has bound was created at {iso(newest)}." if newest else "It has bound no pod."
        if pod.unschedulable:
            look = remedies.kubectl("-n", pod.namespace, "describe", f"pod/{pod.name}")
            remedy = remedies.steps(look, remedies.note("Mend what the error names, such as a volume or a webhook."))
            message = f"{pod_title(pod)} {why_not_scheduled(pod)}"
            problem = f"The scheduler {name} fails to bind pods"
            return Finding("warning", problem, message, remedy, ("binding", name), SHARED_FAULT)
        look = remedies.kubectl("get", "leases", "--all-namespaces")
        severity: Severity = "critical"
        advice = "Check that kube-scheduler runs, and renews its lease."
        if _own_scheduler(pod) and newest is None:
            severity = "warning"
            advice = f"Start the scheduler {name}, or correct schedulerName in the template."
        elif _own_scheduler(pod):
            severity = "info"
            advice = f"{name} may keep a queue. If it does not, check that it runs."
        return Finding(
            severity,
            f"The scheduler {name} does not act on pods",
            f"{pod_title(pod)} {why_not_scheduled(pod)} {acted}",
            remedies.steps(look, remedies.note(advice)),
            ("scheduler", name),
            SHARED_FAULT,
        )
