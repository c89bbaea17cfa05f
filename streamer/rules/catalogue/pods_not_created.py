"""A workload's pods are not being made.

For two minutes, the status of a Deployment or a StatefulSet has shown that it lacks pods, that the next pod of its
rollout is refused, or that its controller has not seen its latest change. The cause does not matter: it may be a quota,
a webhook, Pod Security, a class that does not exist, or a controller manager that is down. All the workloads that one
thing refuses are one incident. A paused workload, and a StatefulSet that waits for a pod to become Ready, are quiet.
One that waits for an old pod to end is given an hour.

Severity: warning.

Remedy: the message quotes the API server, and the fix goes by who refused.
"""

from collections.abc import Iterator

from streamer.model.objects import Deployment, Pod, StatefulSet
from streamer.model.stages import PATIENCE, Stage, lacks_pods, may_wait_for_old_pods, old_pod_in_the_way
from streamer.model.times import GRACE, MINUTE, SETTLE, millis
from streamer.model.violations import SHARED_FAULT, Cause, Finding, Subject, Violation
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Scope
from streamer.rules.prospects import TIGHT, Harm, Prospect
from streamer.rules.questions import group_of
from streamer.rules.refusals import refuser_of
from streamer.rules.stalls import pods_not_made, refusal_of, why_it_waits, why_not_created
from streamer.rules.wording import workload_title
from streamer.scheduling.imposed import clashes

_JUST_BEFORE = 5 * MINUTE
_NO_CONTROLLER = "Check that kube-controller-manager runs, and renews this lease."


def _waits_for_its_controller(cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
    """Whether nothing refuses its pods. Of a StatefulSet, only an Event would tell, and a dump may lack those."""
    if refusal_of(cluster, workload):
        return False
    return isinstance(workload, Deployment) or (workload.progress is not None and workload.progress.unseen)


def _stalled_since(cluster: Cluster, workload: Deployment | StatefulSet) -> int | None:
    if not (lacks_pods(workload) or may_wait_for_old_pods(workload)):
        return None
    found = pods_not_made(cluster, workload, cluster.pods_of(workload))
    if found is None:
        return None
    imposed = cluster.imposed(workload.namespace)
    if imposed and clashes(workload.placement, imposed.selector):
        return None  # `default-selector-conflict` has the fix
    if not cluster.has_history and _waits_for_its_controller(cluster, workload):
        # A dump can catch a controller between two steps. If that has made any pod lately, it is at work.
        return max(found.since, cluster.newest_bound_by("") or 0)
    return cluster.short_since(workload) or cluster.stamped(found.since)


def _never_ending(cluster: Cluster, workload: Deployment | StatefulSet) -> Pod | None:
    """Returns the old pod that has held its successor up for too long. On a dead node, another rule tells of it."""
    if not may_wait_for_old_pods(workload):
        return None
    old = old_pod_in_the_way(workload, cluster.terminating_pods_of(workload))
    if old is None or not cluster.passed(cluster.stamped(old.terminating_since) + PATIENCE[Stage.GONE]):
        return None
    node = cluster.node(old.node)
    return old if old.finished or node is None or node.node.ready else None


class NotCreated(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Node",)

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        since = _stalled_since(cluster, workload)
        if since is not None and cluster.passed(since + PATIENCE[Stage.NOT_CREATED]):
            return True
        return _never_ending(cluster, workload) is not None

    def wait(self, cluster: Cluster, workload: Deployment | StatefulSet) -> int:
        """A first list can catch a controller in the middle of its work."""
        return SETTLE if cluster.short_since(workload) else GRACE

    def lingers(self, cluster: Cluster, workload: Deployment | StatefulSet, opened: Violation) -> bool:
        """One pod that gets through does not end it."""
        return _stalled_since(cluster, workload) is not None

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        release = cluster.change(workload, "template", "rollout", "replicas")
        since = _stalled_since(cluster, workload)
        return release if release and since and millis(release.time) >= since - _JUST_BEFORE else None

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        title = workload_title(workload)
        if old := _never_ending(cluster, workload):
            problem = f"An old pod of {title} does not end"
            message = f"{title} {why_it_waits(old)}"
            return Finding("warning", problem, message, remedies.see_what_keeps(old), group_of(workload))
        message = f"{title} {why_not_created(cluster, workload)}"
        if workload.progress and workload.progress.unseen:
            lease = remedies.kubectl("-n", "kube-system", "get", "lease", "kube-controller-manager", "-o", "yaml")
            remedy = remedies.steps(lease, remedies.note(_NO_CONTROLLER))
            return Finding(
                "warning", "No controller acts on workloads", message, remedy, ("controllers",), SHARED_FAULT
            )
        refuser = refuser_of(workload.namespace, refusal_of(cluster, workload))
        if refuser.who:
            problem = f"{refuser.who} keeps pods from being made"
            return Finding("warning", problem, message, refuser.remedy, (refuser.who,), SHARED_FAULT)
        return Finding("warning", f"Pods of {title} are not being made", message, refuser.remedy, group_of(workload))


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for (kind, namespace, name), refusal in sorted(prospect.not_admitted.items()):
        title = f"{kind} {namespace}/{name}"
        finding = Finding(
            "warning",
            f"Pods of {title} would not be made",
            f"The API server would refuse a new pod of {title}: {refusal}",
            refuser_of(namespace, refusal).remedy,
            (kind, namespace, name),
        )
        yield Harm(Subject(kind, namespace, name), "", finding)

    for (kind, namespace, name), refusal in sorted(prospect.refused_meanwhile.items()):
        if (kind, namespace, name) in prospect.not_admitted:
            continue
        title = f"{kind} {namespace}/{name}"
        finding = Finding(
            "warning",
            f"Tight: a quota could hold up {title}",
            f'The API server would refuse new pods of {title} until old ones have gone: "{refusal}" Its controller '
            "waits longer after each refusal, so it can stay short of pods for up to 16 minutes.",
            refuser_of(namespace, refusal).remedy,
            (kind, namespace, name),
            TIGHT,
        )
        yield Harm(Subject(kind, namespace, name), "", finding)
