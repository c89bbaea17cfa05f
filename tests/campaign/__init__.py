"""The fault campaign: a seeded driver breaks the cluster while upsets break Streamer, and a verifier reads the result.

Nothing here imports the product, but for `sabotage.py`, which is the product broken on purpose.
"""

import random
import time

from tests.campaign import upsets, verifier
from tests.campaign.driver import Driver
from tests.campaign.rig import Rig

RETIRED_RULE = "pod-on-master"


def run(folder, back_end, count, seed, sabotage=None):
    """Returns the evidence and the breaches of the guarantees. The seed fixes the choices, but not how they race."""
    with Rig(folder, back_end, masters=2 * count + 8, sabotage=sabotage) as rig:
        driver = Driver(rig, random.Random(f"driver {seed}"))
        with driver.working():
            made = upsets.play(rig, random.Random(f"upsets {seed}"), count)
        driver.finish()
        evidence = verifier.Evidence(
            faults=driver.faults,
            writes=driver.writes,
            upsets=made,
            replayed=rig.replay(),
            **{topic: rig.stored(topic) for topic in ("events", "violations")},
        )
        rig.retire(RETIRED_RULE)
        driver.finish()
        time.sleep(1)  # for the cursors and rejections to be stored
        evidence.after_retiring = (RETIRED_RULE, rig.stored("violations")[len(evidence.violations) :])
        evidence.rejections = [record for record in rig.stored("deliveries") if record["type"] == "rejection"]
        evidence.notices = rig.stored("notices")
        evidence.received = {name: list(receiver.accepted) for name, receiver in rig.receivers.items()}
        evidence.memory, evidence.logged = rig.memory(), rig.logged()
    return evidence, verifier.verify(evidence)
