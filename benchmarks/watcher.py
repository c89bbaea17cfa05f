"""The watcher's CPU per event, beside that of kubernetes-asyncio's Watch on the same stream."""

import signal
import statistics

from benchmarks.measure import cost, cpu, python, ratio, report
from benchmarks.serving import apply, ask, paced, serving
from tests import builders as b
from tests.lab.processes import Streamer, wait_for

_LIBRARY_WATCH = """
import asyncio, sys
from kubernetes_asyncio import client, config, watch
async def main(kubeconfig, version, events):
    await config.load_kube_config(kubeconfig)
    async with client.ApiClient() as api, watch.Watch() as watcher:
        left = int(events)
        async for _ in watcher.stream(client.CoreV1Api(api).list_pod_for_all_namespaces, resource_version=version):
            if not (left := left - 1):
                return
asyncio.run(main(*sys.argv[1:]))
"""
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"


def watcher(folder):
    events, log = 30_000, folder / "log.db"

    def cpu_per_event(before, marker):
        plane.create(b.pod(marker, namespace="agents"))
        logged = "SELECT count(*) FROM (SELECT key FROM events ORDER BY offset DESC LIMIT 100) WHERE key = ?"
        wait_for(lambda: ask(log, logged, f"Pod/agents/{marker}"), "the log to hold the last change", 120, 0.2)
        return (cpu(watch.child.pid) - before) / events * 1e6

    def on_a_backlog(marker):
        """The library cannot keep the pace, so it is always reading a backlog. Give the watcher one too."""
        watch.signal(signal.SIGSTOP)
        version = plane.call("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
        apply(plane, cluster.churn(events))
        one, before = cost(*python(_LIBRARY_WATCH, plane.kubeconfig(), version, 1)).cpu, cpu(watch.child.pid)
        watch.signal(signal.SIGCONT)  # both at once, so that a slow spell of the machine hits them alike
        many = cost(*python(_LIBRARY_WATCH, plane.kubeconfig(), version, 10_001)).cpu
        return (many - one) / 10_000 * 1e6, cpu_per_event(before, marker)

    with serving(500, 15_000) as (plane, cluster):
        watch = Streamer(folder / "watch", "watch", "--log", log, "--kubeconfig", plane.kubeconfig()).start()
        watch.wait_logged('"watching"', timeout=300)
        wait_for(lambda: ask(log, "SELECT count(*) FROM meta WHERE name = 'position watch'"), "a keyframe", 600, 0.5)
        size, before = ask(log, _SIZE), cpu(watch.child.pid)
        paced(plane, cluster.churn(events))
        at_pace, grown = cpu_per_event(before, "paced"), ask(log, _SIZE) - size
        library, ours = map(statistics.median, zip(*(on_a_backlog(f"backlog-{n}") for n in range(3)), strict=True))
        watch.stop()
        assert "changes may have been missed" not in watch.logged()
    ratio("watcher: the library's CPU per event against ours", library, ours, "µs", at_least=30)
    ratio("watcher: the same, with ours fed 1,000 events a second", library, at_pace, "µs", at_least=30)
    report("SQLite: bytes per change", grown / (events // 2), "B")
