"""A node selector imposed by the namespace or the cluster leaves pods nowhere to go.

Admission adds the namespace's node selector annotation, or OpenShift's `defaultNodeSelector`, to every new pod. No
manifest shows it. Reported for a Pending pod that would match a node without it; for a Deployment or StatefulSet whose
template gives an imposed key another value, so that its pods are refused; and for a DaemonSet that is eligible for a
node which fails the selector, and has no pod there. A running pod never violates.

Severity: warning.

Remedy: if a node has lost the label, put it back. Otherwise exempt the namespace with an empty annotation, or change
the workload to fit.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from streamer.model.labels import format_pairs
from streamer.model.objects import Deployment, Placement, Pod, StatefulSet
from streamer.model.steps import Remedy
from streamer.model.text import count
from streamer.model.violations import Cause, Subject
from streamer.rules import remedies, stranded
from streamer.rules.api import ByEligibility, Check, Cluster, Finding, Pair, Scope
from streamer.rules.blame import own_change
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.questions import fails_imposed, group_of, stranded_by_selector
from streamer.rules.wording import pod_family, pod_title, workload_title
from streamer.scheduling.fit import accepts
from streamer.scheduling.imposed import OPENSHIFT_ANNOTATION, Imposed, clashes, without

EXPLAINS = ("pod-fits-no-node",)


def _exempt(imposed: Imposed) -> Remedy:
    annotation = imposed.annotation or OPENSHIFT_ANNOTATION
    return remedies.steps(
        remedies.kubectl("annotate", "namespace", imposed.namespace, f"{annotation}=", "--overwrite"),
        remedies.note("That lifts the selector for every new pod in the namespace."),
    )


def _own_wishes(placement: Placement) -> str:
    affinity = " or ".join(map(str, placement.affinity or ()))
    return " and ".join(filter(None, [format_pairs(placement.selector), affinity]))


class Stranded(Check[Pod]):
    scope = Scope.PENDING_POD
    needs = ("Node", "Scheduler", "Namespace", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pod: Pod) -> bool:
        return stranded_by_selector(cluster, pod.namespace, pod.placement) is not None

    def cause(self, cluster: Cluster, pod: Pod) -> Cause | None:
        lost = stranded.why_stranded(cluster, pod.placement).near_miss
        return stranded.cause_for(cluster, pod, pod.placement) if lost else own_change(cluster, pod)

    def describe(self, cluster: Cluster, pod: Pod) -> Finding:
        imposed = cluster.imposed(pod.namespace)
        assert imposed
        own = _own_wishes(without(pod.placement, imposed.selector))
        found = stranded.why_stranded(cluster, pod.placement)
        mend = stranded.mend_its_node(cluster, pod, found)
        exempt = remedies.steps(
            _exempt(imposed),
            remedies.delete(pod),
            () if pod.owner else remedies.note("This pod has no controller: create it again from its manifest."),
        )
        annotation = imposed.annotation or OPENSHIFT_ANNOTATION
        otherwise = f"If that was meant, give the namespace an empty {annotation} annotation, and delete the pod."
        return Finding(
            "warning",
            f"{pod_family(pod)} are stranded by the imposed selector {format_pairs(imposed.selector)}",
            f"{pod_title(pod)} carries {imposed}. None of {count(len(cluster.nodes()), 'node')} has that"
            f"{own and ' as well as '}{own}; without it, the pod would match one.{found.near_miss}",
            remedies.steps(mend, remedies.note(otherwise)) if mend else exempt,
            group=group_of(pod),
        )


class Refused(Check[Deployment | StatefulSet]):
    scope = Scope.WORKLOAD
    needs = ("Scheduler", "Namespace")

    def holds(self, cluster: Cluster, workload: Deployment | StatefulSet) -> bool:
        imposed = cluster.imposed(workload.namespace)
        return imposed is not None and bool(clashes(workload.placement, imposed.selector))

    def cause(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Cause | None:
        return own_change(cluster, workload)

    def describe(self, cluster: Cluster, workload: Deployment | StatefulSet) -> Finding:
        imposed = cluster.imposed(workload.namespace)
        assert imposed
        clashing = clashes(workload.placement, imposed.selector)
        kept = tuple(pair for pair in workload.placement.selector if pair not in clashing)
        title = workload_title(workload)
        return Finding(
            "warning",
            f"Admission refuses the pods of {title}",
            f"{title} selects {format_pairs(clashing)}, against {imposed}. Admission refuses its pods, so none is "
            "ever created.",
            remedies.steps(
                remedies.patch(workload, replace(workload.placement, selector=kept)),
                remedies.note(f"Its pods then run on {format_pairs(imposed.selector)}. If not wanted, move it out."),
            ),
            group=group_of(workload),
        )


class PinnedOutside(ByEligibility, Check[Pair]):
    scope = Scope.DAEMONSET_ON_NODE
    needs = ("Node", "Scheduler", "Namespace", "DaemonSet", "Pod")
    self_mending = True

    def holds(self, cluster: Cluster, pair: Pair) -> bool:
        return pair.has_pod is False and pair.refusal is None and fails_imposed(pair)

    def cause(self, cluster: Cluster, pair: Pair) -> Cause | None:
        return own_change(cluster, pair.daemon.obj)

    def describe(self, cluster: Cluster, pair: Pair) -> Finding:
        daemon = pair.daemon
        imposed = pair.daemon.imposed
        assert imposed
        stuck = sorted(cluster.daemon_pods(daemon.obj, pair.node.name), key=lambda pod: pod.name)
        return Finding(
            "warning",
            f"The imposed selector {format_pairs(imposed.selector)} strands pods of {daemon.title}",
            f"{daemon.title} wants a pod on {pair.node.name}, but that node lacks {imposed}. The pod cannot start.",
            remedies.steps(_exempt(imposed), *map(remedies.delete, stuck)),
            group=group_of(daemon.obj),
        )


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    selector = prospect.new_default_selector
    if selector and cluster.scheduler and not cluster.any_node(accepts, Placement(selector)):
        finding = Finding(
            "warning",
            "The default node selector would leave ordinary pods nowhere to go",
            f"No node that takes ordinary pods has {format_pairs(selector)}, which admission would add to new pods.",
            remedies.note("Correct the selector, or first label the nodes that are meant."),
        )
        yield Harm(Subject.of(cluster.scheduler), "", finding)
    for kind, namespace, name in prospect.refused:
        if kind in ("Deployment", "StatefulSet"):
            continue  # the check `Refused` reports those
        title = f"{kind} {namespace}/{name}"
        finding = Finding(
            "warning",
            f"Admission refuses the pods of {title}",
            f"The nodeSelector of {title} conflicts with {cluster.imposed(namespace)}, so admission would refuse it.",
            remedies.note("Take that key out of its nodeSelector, or move it to another namespace."),
            (kind, namespace, name),
        )
        yield Harm(Subject(kind, namespace, name), "", finding)
