sinks:
  - {name: file, type: file, path: /var/lib/streamer/violations.jsonl}
