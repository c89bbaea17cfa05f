"""For pods that go, in the form of `master_cases.py`. Each case is a history."""

from streamer.model.times import iso
from tests import builders as b
from tests.timeline import Timeline

EVICTED, TAINTED = "EvictionByEvictionAPI", "DeletionByTaintManager"


def web(replicas, name="web"):
    return b.workload("Deployment", name, replicas=replicas)


def serving(replicas, *more):
    pods = [b.replica(web(replicas), f"p{number}", "worker-0") for number in range(replicas)]
    return Timeline(b.worker(), b.worker("worker-1"), web(replicas), *pods, *more).wait(10)


def take(timeline, name, reason=None, of=None):
    pod = b.replica(of or web(1), name, "worker-0")
    return timeline.put(b.going(pod, iso(timeline.now), reason)).wait(1).delete(pod)


def evicted_in_turn(times, pause, timeline=None):
    timeline = timeline or serving(2)
    for number in range(times):
        timeline.put(b.replica(web(2), f"again-{number}", "worker-0", created=iso(timeline.now))).wait(pause)
        take(timeline, f"again-{number}", EVICTED)
    return [timeline.wait(5)]


def swept(number):
    timeline = serving(number + 1)
    for each in range(number):
        take(timeline, f"p{each}", EVICTED)
    return [timeline.wait(5)]


CASES = {
    "workload-disrupted": {
        "below its budget": ("warning", [take(serving(2, b.budget("web", minAvailable=2)), "p0").wait(100)]),
        "down": ("warning", [take(take(serving(2), "p0", EVICTED), "p1").wait(100)]),
        "a single replica": ("info", [take(serving(1), "p0", EVICTED).wait(100)]),
        "short, with no budget": (None, [take(serving(2), "p0").wait(100)]),
        "replaced in time": (
            None,
            [take(serving(1), "p0").wait(50).put(b.replica(web(1), "new", "worker-1")).wait(100)],
        ),
        "its own rollout": (
            None,
            [take(serving(1).put(b.workload("Deployment", "web", replicas=1, cpu="2")), "p0").wait(100)],
        ),
        "a crash": (None, [serving(1).put(b.unready(b.replica(web(1), "p0", "worker-0"))).wait(100)]),
    },
    "eviction-loop": {
        "five times": ("warning", evicted_in_turn(5, 20)),
        "four times": (None, evicted_in_turn(4, 20)),
        "over hours": (None, evicted_in_turn(5, 1200)),
        "from a node that is being drained": (None, evicted_in_turn(5, 20, serving(2).put(b.worker(cordoned=True)))),
        "one sweep": (None, swept(6)),
    },
}
