"""Keeps count of what each namespace's quotas have left while a change is played out."""

from collections import Counter

from streamer.engine.state.cluster import ClusterState
from streamer.model.objects import DaemonSet, Pod, ResourceQuota, Workload
from streamer.scheduling import admission
from streamer.scheduling.admission import charge_of, exceeded
from streamer.scheduling.next_pod import next_pod


class Quotas:
    """Adds what a play's pods use to each quota's status, and says which quota a further pod would exceed."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._more: dict[str, Counter[str]] = {}  # by namespace: what the play has used beyond each quota's status
        self._limited = {namespace for namespace, _ in state.objects["ResourceQuota"]}
        self.doubts: set[str] = set()

    def count(self, pod: Pod | None, step: int) -> None:
        if pod and pod.namespace in self._limited and not pod.finished:
            more = self._more.setdefault(pod.namespace, Counter())
            for name, amount in charge_of(pod).items():
                more[name] += amount * step

    def refusal_of_next(self, workload: Workload) -> str:
        """Says why admission would refuse the pod that takes the place of one of this workload's."""
        state = self._state
        made = next_pod(workload, state)
        pods = state.pods.of_workload((workload.kind, workload.namespace, workload.name))
        old = made if isinstance(workload, DaemonSet) else next(iter(pods), None)
        # Both are tried as the newcomer: the template's pod has today's defaults, and the old one has its sidecars.
        return admission.refusal(workload, state) or self.refusal(made, old) or self.refusal(old or made, old)

    def refusal(self, pod: Pod, in_place_of: Pod | None) -> str:
        """Says which quota a new pod would exceed. It is empty if there is none."""
        if pod.namespace not in self._limited:
            return ""
        more = Counter(self._more.get(pod.namespace, {}))
        more.subtract(charge_of(in_place_of) if in_place_of else {})
        quotas: list[ResourceQuota] = self._state.every("ResourceQuota", pod.namespace)
        for quota in quotas:
            if (said := exceeded(quota, pod, more)) and not quota.scoped:
                return said
            if said:
                self.doubts.add(f"whether the scope of the quota {quota.namespace}/{quota.name} takes in the new pods")
        return ""
