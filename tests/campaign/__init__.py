"""The fault campaign: a seeded driver breaks the cluster while upsets break Streamer, and a verifier reads the result.

Nothing here imports the product, but for `sabotage.py`, which is the product broken on purpose.
"""

import math
import pickle
import random
import time
from itertools import chain

from tests.campaign import upsets, verifier
from tests.campaign.driver import Driver
from tests.campaign.rig import Rig

RETIRED_RULE = "pod-on-master"


def _evidence(rig, cluster, upsets):
    removed = rig.removed if cluster == rig.fragile else {}
    return verifier.Evidence(
        cluster=cluster,
        faults=rig.driver.faults,
        writes=rig.driver.writes,
        upsets=upsets,
        silences=[each["id"] for each in rig.driver.silences if each["cluster"] == cluster],
        events=[*chain(*removed.get("events", ())), *rig.stored("events", cluster)],
        topics=[*removed.get("violations", ()), *removed.get("expired", ()), rig.stored("violations", cluster)],
        replayed=None if removed.get("events") else rig.replay(cluster),
    )


def _settled_evidence(rig, cluster, upsets):
    """Returns the evidence once the detector has written every record that a replay gives.

    An author is named after the alert, so the last `attributed` record can follow the last marker.
    If the records never come, the verifier reports the difference.
    """
    deadline = time.monotonic() + 30
    while True:
        evidence = _evidence(rig, cluster, upsets)
        if len(evidence.replayed or ()) in (0, len(evidence.violations)) or time.monotonic() > deadline:
            return evidence
        rig.supervise()
        time.sleep(1)


def run(folder, back_end, count, seed, sabotage=None, only=(), light=False, minutes=math.inf):
    """Returns each cluster's evidence, and the breaches. The seed fixes the choices, but not how they race.

    `light` is for a machine that runs other tests meanwhile: two clusters on Kafka, and fewer changes.
    """
    with Rig(folder, back_end, masters=3 * count + 12, clusters=2 if light else 3, sabotage=sabotage) as rig:
        driver = rig.driver = Driver(rig, random.Random(f"driver {seed}"))
        with driver.working(every=1.2 if light else 0.4):
            made = upsets.play(rig, random.Random(f"upsets {seed}"), count, only, minutes)
        driver.finish()
        found = [_settled_evidence(rig, cluster, made) for cluster in rig.clusters]
        rig.retire(RETIRED_RULE)
        driver.finish()
        time.sleep(1)  # for the cursors and rejections to be stored
        for evidence in found:
            cluster = evidence.cluster
            evidence.after_retiring = (RETIRED_RULE, rig.stored("violations", cluster)[len(evidence.topics[-1]) :])
            evidence.dropped = {topic: rig.dropped_for_room(topic) for topic in ("events", "violations")}
            evidence.deliveries, evidence.notices = rig.stored("deliveries", cluster), rig.stored("notices", cluster)
            for name, receiver in rig.receivers.items():
                evidence.received[name] = [record for record in receiver.accepted if record["cluster"] == cluster]
        found[0].memory, found[0].logged = rig.memory(), rig.logged()
    (folder / "evidence.pickle").write_bytes(pickle.dumps(found))
    return found, [f"{breach} (in {evidence.cluster})" for evidence in found for breach in verifier.verify(evidence)]
