"""Every metric. Each has a `cluster` label."""

from prometheus_client import Counter, Gauge, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
EVENT_AGE = Gauge(
    "streamer_watch_last_event_age_seconds", "Since the API server last spoke of a kind", ["cluster", "kind"]
)
BLIND = Gauge("streamer_watch_blind", "1 while a kind cannot be watched", ["cluster", "kind"])
RELISTS = Counter("streamer_watch_relists", "Lists of a kind, the first included", ["cluster", "kind"])
GAPS = Counter("streamer_gaps", "Periods in which changes may have been missed", ["cluster", "role"])
DETECT_LAG = Gauge("streamer_detect_lag_seconds", "Age of the last record that the detector has read", ["cluster"])
OPEN = Gauge("streamer_open_violations", "Violations that are open", ["cluster", "rule"])
RULES_ASIDE = Gauge("streamer_rules_set_aside", "Rules that have failed, and are not asked", ["cluster"])
SINK_LAG = Gauge("streamer_sink_lag_seconds", "How long a sink has been behind", ["cluster", "sink"])
SINK_FAILURES = Counter("streamer_sink_failures", "Sends that did not wholly succeed", ["cluster", "sink", "verdict"])
UNWATCHED = Gauge("streamer_cluster_unwatched", "1 while cluster-unwatched is open", ["cluster"])
STOPPED = Gauge("streamer_cluster_stopped", "1 while a role has given up on a cluster", ["cluster", "role"])

_OF_ROLE = {"watch": (EVENT_AGE, BLIND), "detect": (DETECT_LAG, OPEN, RULES_ASIDE), "deliver": (SINK_LAG, UNWATCHED)}


def hide(role: str, cluster: str, *more: Gauge) -> None:
    for gauge in (*_OF_ROLE.get(role, ()), *more):
        for sample in next(iter(gauge.collect())).samples:
            if sample.labels["cluster"] == cluster and sample.labels.get("role", role) == role:
                gauge.remove(*sample.labels.values())


def forget(role: str, cluster: str) -> None:
    """A cluster that has moved to another process must not be reported by both."""
    hide(role, cluster, STOPPED)
