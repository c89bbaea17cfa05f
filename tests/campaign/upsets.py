"""What goes wrong around Streamer. Each upset begins, yields how many seconds it lasts, and then ends."""

import resource
import signal
import time
from functools import partial
from typing import NamedTuple

_UNLIMITED = resource.RLIM_INFINITY


class Upset(NamedTuple):
    name: str
    target: str
    ended: float
    loses_history: bool  # the API server may no longer have the changes from before it


def kill(rig, random, role):
    rig.held_down.add(role)
    rig.roles[role].kill()
    yield random.uniform(0, 4)
    rig.held_down.remove(role)


def _frozen(process, seconds):
    process.signal(signal.SIGSTOP)
    yield seconds
    process.signal(signal.SIGCONT)


def freeze(rig, random, role):
    # The longest outlasts a Kafka transaction, and the middle one a group session.
    yield from _frozen(rig.roles[role], random.choice([1, 2, 6, 6, 18]))


def step_clock(rig, random, role):
    rig.set_clock(role, random.choice([-3600, -90, -5, 5, 90, 3600]))
    yield random.uniform(2, 10)
    rig.set_clock(role, 0)


def _limited(process, seconds):
    """Room is left for its own messages, which go to a file too."""
    if process.alive:
        room = max(process.out.stat().st_size, process.err.stat().st_size) + 10_000
        resource.prlimit(process.child.pid, resource.RLIMIT_FSIZE, (room, _UNLIMITED))
    yield seconds
    if process.alive:
        resource.prlimit(process.child.pid, resource.RLIMIT_FSIZE, (_UNLIMITED, _UNLIMITED))


def fail_writes(rig, random, role):
    yield from _limited(rig.roles[role], random.uniform(2, 6))


def fail_broker_writes(rig, random):
    """A broker that cannot write to its only log folder halts."""
    yield from _limited(rig.broker.process, 4)
    rig.broker.process.kill()
    rig.broker.start()


def restart_broker(rig, random):
    rig.broker.process.kill()
    yield random.uniform(0, 3)
    rig.broker.start()


def restart_apiserver(rig, random):
    rig.plane.apiserver.kill()
    yield random.uniform(0, 2)
    rig.plane.start_apiserver()


def restart_etcd(rig, random):
    rig.plane.etcd.kill()
    yield random.uniform(0, 2)
    rig.plane.etcd.start()
    rig.plane.wait_ready()


def compact_history(rig, random):
    """Behind the watcher's back, and with a restart, or the server's own cache would still have the changes."""
    proxy = rig.proxies["the API server"]
    proxy.refusing = True
    proxy.cut()
    yield random.uniform(2, 5)
    rig.plane.compact()
    rig.plane.apiserver.kill()
    rig.plane.start_apiserver()
    proxy.mend()


def cut(rig, random, server):
    rig.proxies[server].refusing = True
    rig.proxies[server].cut()
    yield random.choice([0, 0, 3, 8])
    rig.proxies[server].mend()


def stall(rig, random, server):
    rig.proxies[server].stall()
    yield random.choice([2, 5, 12, 40])
    rig.proxies[server].mend()


def fail_receiver(rig, random, name):
    receiver = rig.receivers[name]
    receiver.failing = random.choice([503, (429, {"Retry-After": 1}), 401, "hang", "drop", "half"])
    yield random.uniform(2, 8)
    receiver.failing = None


def _deck(rig):
    """(upset, what it is aimed at). No two upsets are aimed at the same thing at once."""
    role_upsets = [kill, kill, freeze, step_clock] + [fail_writes] * (not rig.broker)
    deck = [(partial(upset, role=role), role) for role in rig.roles for upset in role_upsets]
    deck += [(partial(upset, server=server), server) for server in rig.proxies for upset in (cut, stall)]
    deck += [(partial(fail_receiver, name=name), name) for name in rig.receivers]
    deck += [(partial(upset), "the API server") for upset in (restart_apiserver, restart_etcd, compact_history)]
    return deck + [(partial(upset), "the broker") for upset in (restart_broker, fail_broker_writes) if rig.broker]


def play(rig, random, count):
    """Deals from a shuffled deck, so that every kind comes up, with up to two under way at once."""
    deck, waiting, active, made, next_start = _deck(rig), [], {}, [], 0
    while len(waiting) < count:
        waiting += random.sample(deck, len(deck))
    del waiting[count:]
    while waiting or active:
        rig.supervise()
        for target, (due, upset, steps) in list(active.items()):
            if due <= time.monotonic():
                next(steps, None)
                del active[target]
                loses_history = upset.func in (restart_apiserver, restart_etcd, compact_history)
                made.append(Upset(upset.func.__name__, target, time.time(), loses_history))
        if waiting and len(active) < 2 and waiting[0][1] not in active and next_start <= time.monotonic():
            upset, target = waiting.pop(0)
            steps = upset(rig, random)
            active[target] = (time.monotonic() + next(steps), upset, steps)
            next_start = time.monotonic() + random.uniform(1, 7)
        time.sleep(0.1)
    return made
