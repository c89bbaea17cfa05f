"""The workloads that a pull request adds or changes, and the pods that they would make."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from streamer.analysis.whatif.templates import same_template
from streamer.engine.state.cluster import ClusterState
from streamer.model.errors import StreamerError
from streamer.model.kinds import kind_of
from streamer.model.objects import MOST_PODS, DaemonSet, Pod, Workload, path
from streamer.model.owners import makers_of
from streamer.model.snapshot import Key, Manifests, Templates, Tried
from streamer.scheduling import admission
from streamer.scheduling.daemonsets import as_daemon
from streamer.scheduling.next_pod import next_pod, successor


class Edit(NamedTuple):
    """One workload that the manifests add, scale, or give another template."""

    key: Key
    workload: Workload  # as it would be
    pods: list[Pod]  # those that it has today
    old: Pod | None  # the pod that it makes today; None for a workload that is new
    new: Pod  # the pod that it would make
    replaces: bool  # its pods would be replaced, and not only scaled
    refusal: str = ""  # why admission would refuse each of its new pods
    doubt: str = ""  # what is not known about that

    @property
    def runs_to_its_end(self) -> bool:
        return self.key[0] in ("Job", "CronJob")

    @property
    def replicas(self) -> int:
        """How many pods it would run at once. A manifest that does not say leaves that to an autoscaler."""
        if self.workload.pods_at_once is not None:
            return self.workload.pods_at_once
        if self.key[0] in ("Deployment", "Rollout", "DeploymentConfig") and self.pods:
            return len(self.pods)
        return 1

    @property
    def surges(self) -> bool:
        strategy = self.workload.strategy
        return strategy is not None and strategy.type == "RollingUpdate" and strategy.max_surge not in ("0", "0%")

    @property
    def restarts_daemon_pods(self) -> bool:
        """Whether a DaemonSet's rollout is worth playing. If not, each new pod just takes the room of an old one."""
        return self.moves_pods or self.surges or bool(self.refusal)

    @property
    def moves_pods(self) -> bool:
        """Whether its new pods would ask anything else of a node than the old ones."""
        old = self.old
        new = self.new
        return old is None or (old.placement, old.demands, old.claims) != (new.placement, new.demands, new.claims)


def _as_workload(pod: Pod) -> Workload:
    placement = replace(pod.placement, node_name=pod.node)
    return Workload(
        name=pod.name,
        namespace=pod.namespace,
        placement=placement,
        labels=pod.labels,
        demands=pod.demands,
        claims=pod.claims,
    )


def _template(workload: Workload) -> object:
    return workload.placement, workload.demands, workload.labels, workload.claims


def _as_scheduled(pod: Pod, priorities: Mapping[str, int]) -> Pod:
    """Gives a pod the priority of its class. Its gates are taken as lifted, which `doubts.py` says."""
    if pod.demands is None:
        return pod
    priority = priorities.get(pod.placement.priority_class, pod.priority)
    return replace(pod, demands=replace(pod.demands, gates=(), priority=priority))


def _after_admission(edit: Edit, state: ClusterState, tried: Tried | None) -> Edit:
    """Believes the API server where it was asked, and else the model."""
    if tried and tried.pod:
        placement = replace(tried.pod.placement, node_name=edit.new.placement.node_name)
        if isinstance(edit.workload, DaemonSet):
            placement = as_daemon(placement)
        return edit._replace(new=_as_scheduled(replace(edit.new, placement=placement, demands=tried.pod.demands), {}))
    if tried and tried.refusal:
        return edit._replace(refusal=tried.refusal)
    namespace = state.namespace(edit.workload.namespace)
    if namespace and namespace.terminating:
        return edit._replace(refusal=f"the namespace {namespace.name} is being terminated")
    doubt = admission.doubt(edit.workload, state)
    if tried and "exceeded quota" not in tried.inconclusive:
        doubt = f'the dry run, which said "{tried.inconclusive}"'
    return edit._replace(refusal=admission.refusal(edit.workload, state), doubt=doubt)


def edits(before: ClusterState, after: ClusterState, manifests: Manifests, running: Templates) -> list[Edit]:
    """Lists the workloads whose pods the manifests would change. `running` are the templates of today's."""
    wanted: dict[Key, Workload] = {**manifests.templates}
    for key, obj in manifests.objects.items():
        if isinstance(obj, Pod | Workload):
            wanted[key] = _as_workload(obj) if isinstance(obj, Pod) else after.get(obj.kind, *key[1:])
    if not wanted:
        return []
    owned: dict[Key, list[Pod]] = {key: [] for key in wanted}
    namespaces = {namespace for _, namespace, _ in wanted}
    priorities = {}  # where PriorityClasses were not read, any pod of one shows its value
    for pod in before.objects["Pod"].values():
        if pod.placement.priority_class and not after.knows("PriorityClass", ""):
            priorities[pod.placement.priority_class] = pod.priority
        if pod.namespace in namespaces and not pod.finished:
            for maker, name in makers_of(pod):
                if (maker, pod.namespace, name) in owned:
                    owned[maker, pod.namespace, name].append(pod)
    found = []
    for key, workload in wanted.items():
        kind = kind_of(key[0], "")
        pods = owned[key]
        known: Workload | None = before.get(kind, *key[1:]) if kind and kind != "Pod" else None
        replicas = workload.pods_at_once or 0
        if replicas > MOST_PODS:
            raise StreamerError(
                f"{path(*key)} asks for {replicas:,} replicas, and the limit is {MOST_PODS:,}, the most pods "
                "that a cluster can hold."
            )
        if replicas < 0:
            raise StreamerError(f"{path(*key)} asks for {replicas} replicas, which the API server would refuse.")
        same = same_template(running.get(key), manifests.whole_templates.get(key))
        replaces = known is None or _template(known) != _template(workload) or not same
        if known and not replaces and known.pods_at_once == workload.pods_at_once:
            continue
        old = None
        if known:
            old = _as_scheduled(next_pod(known, before, pods, replacing=known), priorities)
        elif pods:
            old = successor(pods[-1], None, before)
        examples = pods if known else ()
        new = next_pod(workload, after, examples, kind=key[0], replacing=known if replaces else None, earlier=before)
        edit = Edit(key, workload, pods, old, _as_scheduled(new, priorities), replaces)
        found.append(_after_admission(edit, after, manifests.tried.get(key) if manifests.tried else None))
    return found
