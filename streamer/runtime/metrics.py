"""Every metric. Each but the configuration's has a `cluster` label."""

import collections
from collections.abc import Iterable, Iterator

from prometheus_client import REGISTRY, Counter, Gauge, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from streamer.model.violations import Violation

disable_created_metrics()  # type: ignore[no-untyped-call]
EVENT_AGE = Gauge(
    "streamer_watch_last_event_age_seconds", "Since the API server last spoke of a kind", ["cluster", "kind"]
)
BLIND = Gauge("streamer_watch_blind", "1 while a kind cannot be watched", ["cluster", "kind"])
RELISTS = Counter("streamer_watch_relists", "Lists of a kind, the first included", ["cluster", "kind"])
VITALS = {
    "nodes_down": Gauge("streamer_nodes_down", "Nodes that are not Ready", ["cluster"]),
    "pods_waiting": Gauge("streamer_pods_waiting", "Pods that wait for a node or a sandbox", ["cluster"]),
    "workloads_short": Gauge("streamer_workloads_short", "Workloads with too few ready pods", ["cluster"]),
}
EVENTS_SKIPPED = Counter("streamer_cluster_events_skipped", "Events that were damaged, or of no use", ["cluster"])
GAPS = Counter("streamer_gaps", "Periods in which changes may have been missed", ["cluster", "role"])
DETECT_LAG = Gauge("streamer_detect_lag_seconds", "Age of the last record that the detector has read", ["cluster"])
OPEN = Gauge("streamer_open_violations", "Violations that are open", ["cluster", "rule"])
RULES_ASIDE = Gauge("streamer_rules_set_aside", "Rules that have failed, and are not asked", ["cluster"])
SINK_LAG = Gauge("streamer_sink_lag_seconds", "How long a sink has been behind", ["cluster", "sink"])
SINK_FAILURES = Counter("streamer_sink_failures", "Sends that did not wholly succeed", ["cluster", "sink", "verdict"])
UNWATCHED = Gauge("streamer_cluster_unwatched", "1 while cluster-unwatched is open", ["cluster"])
STOPPED = Gauge("streamer_cluster_stopped", "1 while a role has given up on a cluster", ["cluster", "role"])
CONFIG_NOT_APPLIED = Gauge("streamer_config_not_applied", "1 while a change of the configuration is not in force")

_PLACES = 100  # for each cluster
_OTHER = "(other)"
_Place = tuple[str, str, str]  # severity, namespace and pool


class OpenByPlace(Collector):
    """Open violations by severity, namespace and pool. Only the largest counts get a series of their own."""

    def __init__(self) -> None:
        self.counts: dict[str, collections.Counter[_Place]] = {}  # by cluster

    def add(self, cluster: str, violations: Iterable[Violation], step: int) -> None:
        counts = self.counts.setdefault(cluster, collections.Counter())
        for each in violations:
            place = each.severity, each.subject.namespace or "", each.pools[0] if each.pools else ""
            counts[place] += step
            if counts[place] <= 0:
                del counts[place]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        labels = ["cluster", "severity", "namespace", "pool"]
        family = GaugeMetricFamily("streamer_open_violations_by_place", "Violations that are open", labels=labels)
        for cluster, counts in list(self.counts.items()):
            shown = collections.Counter[_Place]()
            for rank, (place, number) in enumerate(counts.most_common()):
                shown[place if rank < _PLACES else (place[0], _OTHER, _OTHER)] += number
            for place, number in shown.items():
                family.add_metric([cluster, *place], number)
        yield family


OPEN_BY_PLACE = OpenByPlace()
REGISTRY.register(OPEN_BY_PLACE)
_OF_ROLE = {
    "watch": (EVENT_AGE, BLIND, *VITALS.values()),
    "detect": (DETECT_LAG, OPEN, RULES_ASIDE),
    "deliver": (SINK_LAG, UNWATCHED),
}


def hide(role: str, cluster: str, *more: Gauge) -> None:
    if role == "detect":
        OPEN_BY_PLACE.counts.pop(cluster, None)
    for gauge in (*_OF_ROLE.get(role, ()), *more):
        for sample in next(iter(gauge.collect())).samples:
            if sample.labels["cluster"] == cluster and sample.labels.get("role", role) == role:
                gauge.remove(*sample.labels.values())


def forget(role: str, cluster: str) -> None:
    """Drops a role's metrics for a cluster, so that one that has moved is not reported by two processes."""
    hide(role, cluster, STOPPED)
