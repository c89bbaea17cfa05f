# Alerts on Streamer's own health. A plain Prometheus can load this file as it is.
groups:
  - name: streamer
    rules:
      - alert: StreamerDown
        expr: up{job=~".*streamer.*"} == 0 or absent(up{job=~".*streamer.*"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Streamer does not answer, so placement faults may go unreported."}
      - alert: StreamerBlind
        expr: streamer_watch_blind == 1 or streamer_watch_last_event_age_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Streamer cannot watch {{ $labels.kind }} in {{ $labels.cluster }}. Run streamer doctor."}
      - alert: StreamerDetectorBehind
        expr: streamer_detect_lag_seconds > 60
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The detector has read nothing recent from {{ $labels.cluster }}."}
      - alert: StreamerClusterStopped
        expr: streamer_cluster_stopped == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.role }} role gave up on {{ $labels.cluster }}. Its log says why."}
      - alert: StreamerRuleSetAside
        expr: streamer_rules_set_aside > 0
        labels: {severity: warning}
        annotations: {summary: "A rule has failed on {{ $labels.cluster }}, and reports nothing. Run streamer status."}
      - alert: StreamerSinkBehind
        expr: streamer_sink_lag_seconds > 300
        labels: {severity: warning}
        annotations: {summary: "Sink {{ $labels.sink }} is not keeping up with {{ $labels.cluster }}. Run streamer status."}
      - alert: StreamerRecordsUndelivered
        expr: increase(streamer_sink_failures_total{verdict=~"rejected|overrun"}[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "Sink {{ $labels.sink }} will never get some records. Run streamer status."}
      - alert: StreamerFrequentGaps
        expr: increase(streamer_gaps_total{role="watch"}[1h]) > 20
        labels: {severity: warning}
        annotations: {summary: "Streamer keeps losing its place in {{ $labels.cluster }}, and may miss brief faults."}
