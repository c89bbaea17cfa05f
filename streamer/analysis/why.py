"""Why a pod has no node, or where the next pod of a workload could go."""

from collections import Counter
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamer.engine.state.cluster import ClusterState
from streamer.model.differences import title
from streamer.model.errors import StreamerError
from streamer.model.kinds import kind_named
from streamer.model.objects import DaemonSet, Object, Pod, StatefulSet, Workload, path
from streamer.model.snapshot import Key
from streamer.model.stages import Stage
from streamer.model.text import count, some
from streamer.rules.stalls import pods_not_made, stall_of
from streamer.scheduling import admission
from streamer.scheduling.advice import Advisor
from streamer.scheduling.explanation import Explanation, where
from streamer.scheduling.next_pod import next_pod
from streamer.scheduling.node_sets import NodeSet
from streamer.scheduling.pod_request import Doubt, request_of

_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
_NEAR_MATCHES = 5


class Objection(Struct):
    by: str
    reason: str
    nodes: list[str]


class NodeFix(Struct):
    mend: str
    nodes: list[str]


class Answer(Struct):
    """What `why -o jsonl` prints, and the API serves."""

    kind: str
    namespace: str
    name: str
    node: str | None  # where it is now
    fits: list[str]
    conditions: list[str]  # what is unknown: it fits those nodes only if these hold
    refused: list[Objection]
    nearest: str | None
    mend: str | None
    scheduler_says: str | None
    fixes: tuple[NodeFix, ...] = ()  # for a DaemonSet: what each node that it misses would take
    stage: str | None = None  # at which the pod is, or the workload's pod that has got least far
    stalled: str | None = None  # what keeps it there, if that is no matter of fitting


class Why(NamedTuple):
    """One pod, which may be yet to be made, and what the filters say of it."""

    subject: Object
    pod: Pod
    explanation: Explanation
    fixes: tuple[NodeFix, ...] = ()
    stage: Stage | None = None
    stalled: str = ""  # a sentence, which must be told ahead of where the pod would fit

    @property
    def is_about_fitting(self) -> bool:
        """Whether it matters where the pod would fit. It does not for one that is bound, and cannot start."""
        return not (isinstance(self.subject, Pod) and self.stage is Stage.NOT_STARTED)

    @property
    def headline(self) -> str:
        if not self.is_about_fitting:
            return ""
        subject = self.subject
        found = self.explanation
        who = title(subject.kind, subject.namespace, subject.name)
        if isinstance(subject, StatefulSet) and subject.claim_templates:
            who = f"Pod {self.pod.name} of {who}, made anew,"
        elif not isinstance(subject, Pod):
            who = f"A new pod of {who}"
        elif subject.node:
            who = f"{who} is on {subject.node}. Placed again, it"
        return (
            f"{who} {found.conclusion}"
            if found.fits
            else f"{who} fits none of {count(len(found.nodes.hosts), 'node')}."
        )

    @property
    def rows(self) -> list[tuple[str, str]]:
        """Each group of nodes, with what it holds against the pod."""
        if not self.is_about_fitting:
            return []
        found = self.explanation
        fitting = [(where(found.fits, found.nodes), f"would take it: {some(found.nodes.names(found.fits), 3)}")]
        refusing = [(where(members, found.nodes), str(refusal)) for refusal, members in found.refused.items()]
        return fitting + refusing if found.fits else refusing

    @property
    def closing(self) -> str:
        if not self.is_about_fitting:
            return ""
        found = self.explanation
        if found.fits and self.pod.refused_since:
            return f'Streamer sees nothing in its way, but the scheduler last said: "{self.pod.unschedulable}"'
        if self.fixes:
            return " ".join(f"For {some(fix.nodes, 3)}: {fix.mend}" for fix in self.fixes)
        return found.advice

    def answer(self) -> Answer:
        found = self.explanation
        subject = self.subject
        return Answer(
            subject.kind,
            subject.namespace,
            subject.name,
            self.pod.node or None,
            found.nodes.names(found.fits),
            list(map(str, found.doubts)),
            [
                Objection(refusal.by, str(refusal), found.nodes.names(members))
                for refusal, members in found.refused.items()
            ],
            found.nearest.node if found.nearest else None,
            found.nearest.mend if found.nearest else None,
            self.pod.unschedulable or None,
            self.fixes,
            self.stage,
            self.stalled or None,
        )


def _refusal(state: ClusterState, workload: Workload, pod: Pod) -> str:
    quotas = (each for each in state.every("ResourceQuota", pod.namespace) if not each.scoped)
    exceeded = (admission.exceeded(quota, pod, Counter()) for quota in quotas)
    return admission.refusal(workload, state) or next(filter(None, exceeded), "")


def _explain(
    state: ClusterState,
    subject: Object,
    pod: Pod,
    in_place_of: Collection[Pod] = (),
    pods: Collection[Pod] | None = None,
) -> Why:
    """Explains where a pod could go. `pods` are those of the workload, if they differ from `in_place_of`."""
    request = request_of(pod, state)
    if not state.knows("Pod", "") and Doubt.ROOM not in request.doubts:  # the pods of some namespaces are unknown
        request = replace(request, doubts=(*request.doubts, Doubt.ROOM))
    with state.layout.without(in_place_of):
        explanation = state.explain(pod, request)
    stage, stalled = stall_of(state, subject, in_place_of if pods is None else pods)
    if stage is not Stage.NOT_CREATED and isinstance(subject, Workload) and (refusal := _refusal(state, subject, pod)):
        stalled = (
            f"The API server would refuse one more pod of {subject.kind} {subject.name}: {refusal}. {stalled}".rstrip()
        )
    return Why(subject, pod, explanation, stage=stage, stalled=stalled)


def waiting_pods(state: ClusterState, namespace: str | None = None) -> Iterator[Why]:
    """Explains every workload whose pods are not being made, and every pod that has no node yet."""
    for kind in ("Deployment", "StatefulSet"):
        for (own, name), workload in sorted(state.objects[kind].items()):
            if namespace in (None, own) and pods_not_made(state, workload, state.pods.of_workload((kind, own, name))):
                yield from why(state, (kind, own, name))[:1]
    pods = (pod for pod in state.objects["Pod"].values() if not pod.node and pod.live)
    for pod in sorted(pods, key=lambda pod: (pod.namespace, pod.name)):
        if namespace in (None, pod.namespace):
            yield _explain(state, pod, pod)


def _of_daemonset(state: ClusterState, daemonset: DaemonSet, pods: list[Pod]) -> Why:
    """Explains a DaemonSet, with a fix for each sort of node that it misses, since it wants them all."""
    found = _explain(state, daemonset, next_pod(daemonset, state, pods), pods)
    nodes = found.explanation.nodes
    refused = found.explanation.refused
    fixes: dict[str, NodeSet] = {}
    with state.layout.without(pods):
        limits = state.policy.limits(found.pod, nodes, state.namespace)
        advisor = Advisor(found.pod.placement, refused, state.layout, limits)
        for alike in nodes.alike([*refused.values(), *limits.barred.values(), limits.reserved]):
            if not alike & found.explanation.fits:
                mend = advisor.fix_on(nodes.first(alike)).mend
                fixes[mend] = fixes.get(mend, 0) | alike
    return found._replace(fixes=tuple(NodeFix(mend, nodes.names(members)) for mend, members in fixes.items()))


def why(state: ClusterState, target: Key) -> list[Why]:
    """Explains a pod, or a workload's next pod. A StatefulSet with volumes gets an answer for each of its pods."""
    kind = kind_named(target[0])
    subject = None
    if kind not in ("Pod", *_WORKLOADS) or kind is None:
        raise StreamerError(
            f"`why` explains a Pod, {', '.join(_WORKLOADS[:-1])} or {_WORKLOADS[-1]}, given as Kind/namespace/name."
        )
    subject = state.get(kind, target[1], target[2])
    if subject is None:
        known = [path(kind, *name) for name in state.objects[kind]]
        near = [each for each in known if target[2] in each.rpartition("/")[2]] or get_close_matches(
            path(*target), known[:5000]
        )
        unread = "" if state.knows(kind, target[1]) else f" No {kind} of that namespace was read."
        raise StreamerError(
            f"There is no {path(*target)}.{unread} Near matches: {', '.join(near[:_NEAR_MATCHES]) or 'none'}."
        )
    if isinstance(subject, Pod):
        return [_explain(state, subject, subject, [subject])]
    pods = [
        pod
        for pod in state.objects["Pod"].values()
        if pod.namespace == target[1] and pod.workload_key == (kind, *target[1:])
    ]
    if isinstance(subject, StatefulSet) and subject.claim_templates:
        names = subject.pod_names() or [f"{subject.name}-{subject.first_ordinal}"]
        by_name = {pod.name: [pod] for pod in pods}
        return [
            _explain(state, subject, next_pod(subject, state, pods, name=name), by_name.get(name, ())) for name in names
        ]
    if isinstance(subject, DaemonSet):
        return [_of_daemonset(state, subject, pods)]
    return [_explain(state, subject, next_pod(subject, state, pods), pods=pods)]
