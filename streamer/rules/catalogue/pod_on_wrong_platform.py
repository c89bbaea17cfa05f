"""A pod was put on a node whose operating system or processor its image was not built for.

The pull error says that the image has no such platform. Or its image cannot be pulled, other pods of its owner have
theirs, and all of those are on nodes of another `kubernetes.io/os` or `kubernetes.io/arch`. A Linux agent with no
selector does this on every Windows node. A pod that is still starting counts as having its image.

Severity: warning, after a minute.

Remedy: make the workload select the platform on which it works, or build the image for the other too.
"""

from msgspec.structs import replace

from streamer.model.objects import ARCH, OS, Pod
from streamer.model.violations import Cause, Violation, latest
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, Scope
from streamer.rules.questions import group_of
from streamer.rules.wording import pod_family, pod_title

_PULL_ERROR = "pull-error"


def _works_on(cluster: Cluster, pod: Pod) -> list[str]:
    owner = pod.owner.name if pod.owner else None
    return sorted({r.platform for r in cluster.replicas(pod) if r.owner == owner and r.platform and not r.pull_fails})


def _differences(one: str, other: str) -> dict[str, str]:
    """The labels of `other` that `one` has with another value. A label that is absent tells nothing."""
    parts = zip((OS, ARCH), one.partition("/")[::2], other.partition("/")[::2], strict=True)
    return {key: theirs for key, ours, theirs in parts if ours and theirs and ours != theirs}


def _siblings_show_it(cluster: Cluster, pod: Pod) -> bool:
    here = cluster.node_of(pod).node.platform
    works_on = _works_on(cluster, pod)
    return bool(works_on) and all(_differences(here, platform) for platform in works_on)


def _by_the_pull_error(cluster: Cluster, pod: Pod) -> Finding:
    here = cluster.node_of(pod).node.platform.strip("/") or "its platform"
    advice = f"Make its manifest select the platform of its image, by {OS} or {ARCH}, or build the image for {here}."
    return Finding(
        "warning",
        f"{pod_family(pod)} cannot pull their image on {here} nodes",
        f"{pod_title(pod)} cannot pull its image on {pod.node}: the registry has no such image for {here}.",
        remedies.steps(remedies.kubectl("-n", pod.namespace, "describe", f"pod/{pod.name}"), remedies.note(advice)),
        group=(*group_of(pod), here),
        case=_PULL_ERROR,
    )


class WrongPlatform(Check[Pod]):
    scope = Scope.STARTING_POD
    needs = ("Node", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return pod.no_such_platform or (pod.pull_fails and _siblings_show_it(cluster, pod))

    def witnessed(self, cluster: Cluster, pod: Pod) -> bool:
        """An older kubelet shows the error only for a moment after each try."""
        return pod.no_such_platform

    def lingers(self, cluster: Cluster, pod: Pod, opened: Violation) -> bool:
        """The pod of each new node of that platform looks sound until its own pull has failed."""
        here = cluster.node_of(pod).node.platform
        return opened.case == _PULL_ERROR or any(_differences(here, platform) for platform in _works_on(cluster, pod))

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        workload = cluster.change(cluster.workload_of(pod), "template")
        return latest(workload, cluster.change(cluster.node_of(pod).node)) or cluster.change(pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        if not _siblings_show_it(cluster, pod):
            return _by_the_pull_error(cluster, pod)
        here = cluster.node_of(pod).node.platform
        works_on = _works_on(cluster, pod)
        workload = cluster.workload_of(pod)
        first, *others = [_differences(here, platform) for platform in works_on]
        shared = [pair for pair in first.items() if all(pair in other.items() for other in others)][:1]
        look = remedies.kubectl("-n", pod.namespace, "describe", f"pod/{pod.name}")
        node = cluster.node_of(pod).node
        if workload and pod.of_daemonset and cluster.policy.requirement((pod.namespace, workload.name), node):
            advice = "The policy requires it there. To keep it off, first narrow its entry in required_daemonsets."
            remedy = remedies.steps(look, remedies.note(advice))
        elif workload and shared:
            selector = tuple(sorted((dict(workload.placement.selector) | dict(shared)).items()))
            remedy = remedies.patch(workload, replace(workload.placement, selector=selector))
        else:
            advice = f"Make its manifest select the platform, by {OS} or {ARCH}."
            remedy = remedies.steps(look, remedies.note(advice))
        here = here.strip("/")
        return Finding(
            "warning",
            f"{pod_family(pod)} cannot pull their image on {here} nodes",
            f"{pod_title(pod)} cannot pull its image on {pod.node}, which is {here}. The pods of its owner that "
            f"have theirs are all on {', '.join(platform.strip('/') for platform in works_on)}.",
            remedies.steps(remedy, remedies.note(f"If it is needed on {here}, build its image for that instead.")),
            group=(*group_of(pod), here),
        )
