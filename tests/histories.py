"""Seeded random clusters and histories, on so few names that everything collides."""

import random

import msgspec

from streamer.model.events import KeyframeEnd, KeyframeStart, Listed, Started
from streamer.model.kinds import KINDS
from streamer.model.settings import Settings
from streamer.model.times import iso
from tests import builders as b
from tests.timeline import START, Timeline

NODES, SPACES = ["n0", "n1", "n2", "n3"], ["shop", "kube-system"]
LABELS = [{b.MASTER: ""}, {b.CONTROL_PLANE: "true"}, {b.WORKER: ""}, {"disk": "ssd"}, {"zone": "a"}, {b.NODEGROUP: "g"}]
TAINTS = [
    b.GUARD,
    f"{b.CONTROL_PLANE}:NoSchedule",
    "team:NoSchedule",
    "CriticalAddonsOnly:NoExecute",
    "node.kubernetes.io/not-ready:NoSchedule",
    b.STARTING,
    "node.kubernetes.io/disk-pressure:NoSchedule",
]
TOLERATIONS = [
    b.tolerate(b.MASTER),
    b.tolerate("team", "NoExecute"),
    b.tolerate("CriticalAddonsOnly", "NoExecute", 5),
    b.tolerate(b.CONTROL_PLANE),
    *b.EVERYTHING,
]
POLICY = msgspec.convert(
    {
        "pools": [
            {
                "name": "a",
                "nodes": "zone=a,disk",
                "taints": ["team:NoSchedule"],
                "confine": [{"namespace_labels": "zone"}],
            },
            {
                "name": "b",
                "nodes": "zone=a,!disk",
                "allow": [{"namespace_labels": "disk"}, {"workload": "StatefulSet/*"}],
            },
        ],
        "required_daemonsets": [{"namespace": "shop", "name": "d0", "nodes": "!disk"}],
        "house_rules": [
            {"name": "off-disks", "pods": [{"namespace_labels": "disk"}], "never_on": "disk"},
            {"name": "in-a", "pods": [{"namespace": "shop", "requests": "!gpu"}], "only_on": "zone=a"},
            {"name": "apart", "pods": [{"namespace": "shop"}], "never_beside": [{"namespace": "kube-*"}]},
        ],
        "exceptions": [{"node": "n0", "reason": "r", "until": iso(START + 300_000)}, {"name": "p1", "reason": "r"}],
    },
    Settings,
)


def settings_for(seed):
    return POLICY if seed % 2 else Settings()


def random_object(rng):
    def few(options, chance):
        return [option for option in options if rng.random() < chance]

    def merged(pairs):
        return {key: value for pair in pairs for key, value in pair.items()}

    spec = {
        "selector": merged(few(LABELS, 0.15)),
        "terms": rng.choice([None, None, [b.term(f"{b.MASTER} DoesNotExist")], [b.term("disk NotIn ssd")]]),
        "tolerations": few(TOLERATIONS, 0.2),
    }
    uid, space, on = rng.choice([None] * 9 + ["again"]), rng.choice(SPACES), rng.choice(NODES)
    ready, kind = rng.random() < 0.85, rng.choice(["Deployment", "StatefulSet"])
    spec |= merged(
        few([{"cpu": "30"}, {"apart": "w"}, {"spread": ("w", "zone")}, {"claims": ["data"]}, {"port": 80}], 0.1)
    )
    of = b.workload(kind, "w", space, **spec)
    replica = b.replica(of, f"r{rng.randrange(4)}", rng.choice([None, *NODES]), why=rng.choice([None, "no room"]))
    optional = [
        *b.disk("data", rng.choice("ab"), space, key="zone"),
        b.budget("w", space, **rng.choice([{"minAvailable": 1}, {"maxUnavailable": 0}])),
        b.event(of, "FailedCreate", rng.choice(["exceeded quota: q", "no"])),
        b.node_pool("p", few(TAINTS, 0.2), merged(few(LABELS[3:5], 0.7))),
    ]
    return rng.choices(
        [
            lambda: b.node(
                on,
                merged(few(LABELS, 0.4)) | {b.OS: rng.choice(["linux", "windows"])},
                few(TAINTS, 0.2) + [b.UNREACHABLE] * (not ready),
                ready,
                rng.random() < 0.2,
                uid=uid,
            ),
            lambda: b.pod(
                f"p{rng.randrange(5)}",
                rng.choice([None, on]),
                space,
                rng.choice([None] * 9 + ["Failed"]),
                uid=uid,
                **spec,
            ),
            lambda: b.daemonset(f"d{rng.randrange(2)}", namespace=space, uid=uid, **spec),
            lambda: b.daemon_pod(b.daemonset(f"d{rng.randrange(2)}", namespace=space), on, bound=rng.random() < 0.8),
            lambda: b.workload(kind, "w", space, 3, **spec | {"selector": {"disk": rng.choice(["ssd", "hdd"])}}),
            lambda: b.failing_pull(replica) if rng.random() < 0.4 else replica,
            lambda: b.namespace(
                space, rng.choice([None, "", "disk=ssd"]), rng.choice([None, None, "zone=a"]), merged(few(LABELS, 0.3))
            ),
            lambda: b.scheduler(rng.random() < 0.5, rng.choice(["", "disk=ssd"])),
            lambda: b.mirror_apiserver(on),
            lambda: rng.choice(optional),
        ],
        [8, 6, 3, 3, 3, 9, 2, 1, 1, 4],
    )[0]()


def _stalled(rng, time):
    """Some objects that show a replica at one of its stages."""
    of = b.workload(rng.choice(["Deployment", "StatefulSet"]), "w", replicas=3)
    pods = [b.replica(of, f"r{n}", "n1", uid=f"{time}-{n}", created=iso(time)) for n in range(3)]
    evicted = [of]
    for number in range(rng.choice([1, 5])):
        again = b.replica(of, "r0", "n1", uid=f"{time}-again-{number}", created=iso(time))
        evicted += [again, b.going(again, iso(time), "EvictionByEvictionAPI")]
    degraded = b.worker("n2", annotations=b.updating(state="Degraded"))
    openshift = [degraded, b.machine("MachineSet", "m", labels={"zone": "a", "disk": "ssd"})]
    status = {"replicas": rng.randrange(4), "readyReplicas": 3, "refusal": rng.choice([None, "no"])}
    return rng.choice(
        [
            [b.with_status(of, rng.choice([1, 2]), **status)],
            [b.without_sandbox(pods[0])],
            map(b.failed, pods),
            evicted,
            openshift,
        ]
    )


def random_timeline(seed, steps, upsets):
    rng, stalls = random.Random(seed), random.Random(f"stalls {seed}")
    timeline = Timeline(*(random_object(rng) for _ in range(12)))
    for _ in range(steps):
        raw, roll = random_object(rng), rng.random()
        metadata = raw["metadata"]
        if (raw["kind"], metadata.get("namespace", ""), metadata["name"]) in timeline.objects and rng.random() < 0.3:
            timeline.delete(raw)
        else:
            timeline.put(raw)
        if stalls.random() < 0.05:
            timeline.put(*_stalled(stalls, timeline.now))
        if roll < 0.6:
            timeline.wait(
                rng.choice([0.1, 0.1, 1, 1, 3, 3, 70, 70, 1000, 4000]),
                blind=[rng.choice(KINDS)] * (upsets and rng.random() < 0.1),
            )
        elif upsets and roll < 0.8:
            timeline.audit(
                rng.choice("ab"), metadata["name"], kind=raw["kind"], namespace=metadata.get("namespace", "")
            )
        elif upsets and roll < 0.83:
            timeline.add(Started, run="r", cluster_uid="u")
        elif upsets and roll < 0.9:  # a keyframe in another order, with a change inside it
            timeline.add(KeyframeStart, kinds=KINDS, full=True).put(random_object(rng))
            timeline.add(Listed, objects=rng.sample(list(timeline.objects.values()), len(timeline.objects)))
            timeline.add(KeyframeEnd, kinds=KINDS, full=True)
    return timeline.wait(100)
