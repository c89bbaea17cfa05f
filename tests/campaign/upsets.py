"""What goes wrong around Streamer. An upset is a generator that yields the seconds to wait between its steps."""

import math
import resource
import signal
import time
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from tests.campaign.rig import STANDBY
from tests.lab.volumes import fill

_UNLIMITED = resource.RLIM_INFINITY


class Upset(NamedTuple):
    name: str
    target: str
    ended: float
    loses_history: bool  # changes from around then may be beyond recovery
    alerted_after: float | None = None  # seconds until every cluster had reported a new fault


def kill(rig, random, role):
    rig.held_down.add(role)
    rig.roles[role].kill()
    yield random.uniform(0, 4)
    rig.held_down.remove(role)


def stay_down(rig, random, role):
    """For long enough that somebody must be told."""
    names = {name for name in rig.roles if name.startswith(role)}
    rig.held_down |= names
    for name in names:
        rig.roles[name].kill()
    yield 35
    rig.held_down -= names


def _frozen(process, seconds):
    process.signal(signal.SIGSTOP)
    yield seconds
    process.signal(signal.SIGCONT)


def freeze(rig, random, role):
    # The longest outlasts a Kafka transaction, and the middle one a group session.
    yield from _frozen(rig.roles[role], random.choice([1, 2, 6, 6, 18]))


def lose_watcher(rig, random, role):
    """For long enough that the other of the two takes over."""
    yield from _frozen(rig.roles[role], 25)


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


def fill_the_volume(rig, random):
    """A neighbour takes all the free room. Streamer may drop history for it, and must come back by itself."""
    neighbour = fill(rig.log.parent)
    yield random.uniform(3, 8)
    neighbour.unlink()


def reload(rig, random):
    """The file is broken for long enough to be noticed, and then has another policy and other delivery settings."""
    rig.break_configuration()
    yield 8
    rig.configure(autoscaled=[f"round={random.randrange(10**6)}"], unwatched_seconds=16)
    yield 8
    rig.configure()


def fail_broker_writes(rig, random):
    """A broker that cannot write to its only log folder halts."""
    process = random.choice(rig.broker.nodes).process
    yield from _limited(process, 4)
    process.kill()
    rig.broker.start()


def _kill_brokers(rig, random, number):
    for node in random.sample(rig.broker.nodes, number):
        node.process.kill()
    yield random.choice([0, 3, 15, 30])
    rig.broker.start()


def kill_a_broker(rig, random):
    yield from _kill_brokers(rig, random, 1)


def kill_two_brokers(rig, random):
    yield from _kill_brokers(rig, random, 2)


def freeze_a_broker(rig, random):
    yield from _frozen(random.choice(rig.broker.nodes).process, random.choice([5, 15, 40]))


def delete_events(rig, random):
    rig.delete("events")
    yield 0


def delete_violations(rig, random):
    rig.delete("violations")
    yield 0


def overrun_sinks(rig, random):
    """The deliverers are away for longer than a checkpoint, and retention takes what they had not read."""
    names = {name for name in rig.roles if name.startswith("deliver")}
    rig.held_down |= names
    for name in names:
        rig.roles[name].kill()
    yield 25
    rig.expire_violations()
    rig.held_down -= names


def restore_etcd(rig, random):
    with rig.driver.turn:
        rig.plane.snapshot()
        rig.driver.doomed_writes()
        yield random.choice([0, 4])
        rig.plane.restore()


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
    (proxy,) = rig.proxies["the API server"]
    proxy.refusing = True
    proxy.cut()
    yield random.uniform(2, 5)
    rig.plane.compact()
    rig.plane.apiserver.kill()
    rig.plane.start_apiserver()
    proxy.mend()


def cut(rig, random, server):
    for proxy in rig.proxies[server]:
        proxy.refusing = True
        proxy.cut()
    yield random.choice([0, 0, 3, 8])
    for proxy in rig.proxies[server]:
        proxy.mend()


def stall(rig, random, server):
    for proxy in rig.proxies[server]:
        proxy.stall()
    yield random.choice([2, 5, 12, 40])
    for proxy in rig.proxies[server]:
        proxy.mend()


def fail_receiver(rig, random, name):
    receiver = rig.receivers[name]
    receiver.failing = random.choice([503, (429, {"Retry-After": 1}), 401, "hang", "drop", "half"])
    yield random.uniform(2, 8)
    receiver.failing = None


_OF_ETCD = (restart_apiserver, restart_etcd, compact_history, restore_etcd)
_OF_BROKERS = (kill_a_broker, kill_two_brokers, freeze_a_broker, fail_broker_writes, delete_events, delete_violations)
SILENT_AFTER = 90  # seconds


def _deck(rig):
    """(upset, what it is aimed at). No two upsets are aimed at the same thing at once."""
    role_upsets = [kill, freeze, step_clock] + [kill, fail_writes] * (not rig.broker)
    deck = [(partial(upset, role=role), {role}) for role in rig.roles for upset in role_upsets]
    deck += [(partial(upset, server=server), {server}) for server in rig.proxies for upset in (cut, stall)]
    deck += [(partial(fail_receiver, name=name), {name}) for name in rig.receivers]
    deck += [(partial(upset), {"the API server"}) for upset in _OF_ETCD]
    deck += [(partial(upset), {"the brokers"}) for upset in _OF_BROKERS if rig.broker]
    deck += [(partial(fill_the_volume), {"the volume"})] * (not rig.broker)
    deck += [(partial(reload), set(rig.roles))]
    pair = {"watch-lab", STANDBY}
    deck += [(partial(lose_watcher, role=role), pair) for role in sorted(pair) if rig.broker]
    everything = {"the brokers", "the API server", *rig.roles}
    deck += [(partial(stay_down, role=role), everything) for role in ("watch", "detect")]
    return [*deck, (partial(overrun_sinks), {"the brokers", *rig.roles})]


def _round(rig, random, upsets):
    """Each begins up to four seconds after the one before."""
    active = dict(enumerate(accumulate((random.uniform(0, 4) for _ in upsets[1:]), initial=time.monotonic())))
    steps = [upset(rig, random) for upset, _ in upsets]
    while active:
        rig.supervise()
        for index in [index for index, due in active.items() if due <= time.monotonic()]:
            if (seconds := next(steps[index], None)) is None:
                del active[index]
                (upset, targets), now = upsets[index], time.time()
                yield Upset(upset.func.__name__, min(targets), now, upset.func in (*_OF_ETCD, delete_events))
            else:
                active[index] = time.monotonic() + seconds
        time.sleep(0.1)


def _alerted_after(rig):
    fault, began = rig.driver.probe(), time.monotonic()
    while time.monotonic() - began < SILENT_AFTER:
        rig.supervise()
        if fault in rig.heard("hook"):
            return time.monotonic() - began
        time.sleep(0.3)
    return None


def play(rig, random, count, only=(), minutes=math.inf):
    """Deals from a shuffled deck, so that every kind comes up, up to three at once. Then every cluster must alert."""
    deck, waiting, made = [card for card in _deck(rig) if not only or card[0].func.__name__ in only], [], []
    while len(waiting) < count:
        waiting += random.sample(deck, len(deck))
    del waiting[count:]
    deadline = time.monotonic() + minutes * 60
    while waiting and time.monotonic() < deadline:
        together = [waiting.pop(0)]
        for _ in range(random.choice([0, 1, 2, 2])):
            if waiting and not any(waiting[0][1] & targets for _, targets in together):
                together.append(waiting.pop(0))
        ended, delay = list(_round(rig, random, together)), _alerted_after(rig)
        made += [upset._replace(alerted_after=delay) for upset in ended]
        told = ", ".join(f"{upset.name} ({upset.target})" for upset in ended)
        print(f"  {len(made)}: {told}; {'SILENT' if delay is None else f'alerted in {delay:.0f} s'}", flush=True)
    return made
