"""`streamer`, dying without warning at one step of the first commit that holds a violation: STEP ARGUMENTS…"""

import os
import sys

from aiokafka import AIOKafkaProducer

from streamer.cli import main
from streamer.log.kafka.writer import KafkaWriter

step = sys.argv.pop(1)
armed = False


def die_after(owner, name):
    original = getattr(owner, name)

    async def dying(self, *arguments):
        result = await original(self, *arguments)
        if armed:
            os._exit(9)
        return result

    setattr(owner, name, dying)


async def commit(self, records, position=None, original=KafkaWriter.commit):
    global armed
    records = list(records)
    armed = any(record.topic == "violations" for record in records)
    return await original(self, records, position)


KafkaWriter.commit = commit
die_after(KafkaWriter if step == "_send" else AIOKafkaProducer, step)
main()
