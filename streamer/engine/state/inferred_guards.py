"""Keeps the guards of the inferred pools up to date.

People also taint one node to quarantine it, and all old ones to retire them. So a taint is a guard only with evidence.
"""

from collections import Counter
from collections.abc import Collection, Iterator

from streamer.engine.state.pods import discard
from streamer.model.objects import Placement, Taint
from streamer.policy.inferred import selects_pool
from streamer.policy.nodes import PoolMembership
from streamer.scheduling.taints import tolerated_keys

_POOLS_REMEMBERED = 2000


class Inference:
    """Counts, for each inferred pool, which taints its nodes carry, and which placements tolerate those."""

    def __init__(self) -> None:
        self.guards: dict[str, tuple[Taint, ...]] = {}
        self.carried_by_all: dict[str, set[Taint]] = {}  # at some time; without values
        self._members: dict[str, tuple[str, tuple[Taint, ...]]] = {}  # each node's pool and lasting taints
        self._sizes: Counter[str] = Counter()
        self._carriers: dict[str, Counter[Taint]] = {}
        self._uses: dict[Placement, int] = {}  # by Deployments, StatefulSets and ordinary pods
        self._tolerating: dict[str, set[Placement]] = {}  # by key
        self._stated: dict[str, tuple[Taint, ...]] = {}  # by a NodePool or by MachineSets
        self.unsettled: set[str] = set()

    def state_guards(self, pool: str, guards: tuple[Taint, ...] | None) -> None:
        """Takes a pool's guards from its NodePool or MachineSets, in place of any evidence. None says it has none."""
        if guards is None:
            self._stated.pop(pool, None)
        else:
            self._stated[pool] = guards
        if pool in self._sizes:
            self.unsettled.add(pool)

    def place(self, node: str, pool: str | None, lasting: tuple[Taint, ...]) -> tuple[PoolMembership, ...]:
        """Notes which inferred pool a node is in now, and with which taints. Returns its membership."""
        now = (pool, lasting) if pool else None
        if (before := self._members.pop(node, None)) != now:
            for member, step in ((before, -1), (now, 1)):
                if member:
                    self._sizes[member[0]] += step
                    self._carriers.setdefault(member[0], Counter()).update(dict.fromkeys(member[1], step))
                    self.unsettled.add(member[0])
        if now is None:
            return ()
        self._members[node] = now
        guards = self.guards.get(now[0], ())
        wanted = {guard.aspect for guard in guards}
        carried = {taint.aspect for taint in lasting}
        missing = tuple(guard for guard in guards if guard.aspect not in carried)
        return (
            PoolMembership(now[0], bool(guards), tuple(taint for taint in lasting if taint.aspect in wanted), missing),
        )

    def use(self, placement: Placement, step: int) -> None:
        """Counts one more, or one less, user of a placement. Its first or last user can make or unmake a guard."""
        count = self._uses[placement] = self._uses.get(placement, 0) + step
        is_first_user = count == 1 and step == 1
        if count and not is_first_user:
            return
        if not count:
            del self._uses[placement]
        keys = tolerated_keys(placement)
        for key in keys:
            if is_first_user:
                self._tolerating.setdefault(key, set()).add(placement)
            else:
                discard(self._tolerating, key, placement)
        self.unsettled.update(pool for pool, taints in self._carriers.items() if any(t.key in keys for t in taints))

    def tolerating(self, key: str) -> Collection[Placement]:
        return self._tolerating.get(key, ())

    def unsettle_all(self) -> None:
        self.unsettled.update(self._sizes)

    def settle(self, whole: bool) -> Iterator[str]:
        """Works out the guards again, and yields each pool whose guards have changed.

        `whole` says that every node is listed.
        """
        pools = sorted(self.unsettled)
        self.unsettled = set()
        for pool in pools:
            self._carriers[pool] = +self._carriers[pool]
            if pool in self._stated and self._sizes[pool]:
                guards = self._stated[pool]
            else:
                guards = tuple(self._guards(pool, whole))
            before = self.guards.pop(pool, ())
            if guards:
                self.guards[pool] = guards
            if guards != before:
                yield pool
            if not self._sizes[pool]:
                del self._sizes[pool], self._carriers[pool]
        if len(self.carried_by_all) > _POOLS_REMEMBERED:
            self.carried_by_all = {pool: taints for pool, taints in self.carried_by_all.items() if pool in self._sizes}

    def _guards(self, pool: str, whole: bool) -> Iterator[Taint]:
        """Yields the taints that there is evidence for, each with the value that most of its carriers have.

        Any one of these is evidence:

        - The taint's key is the label that names the pool.
        - Some workload tolerates it by name, and most of the pool's nodes carry it or all of them once did.
        - Some workload tolerates it by name, and selects the pool.

        A taint that no node of the pool carries any more is no guard, since the pool may have been opened on purpose.
        """
        size = self._sizes[pool]
        carriers = self._carriers[pool]
        for bare in sorted({Taint(taint.key, taint.effect) for taint in carriers}):
            spellings = sorted((-count, taint) for taint, count in carriers.items() if taint.aspect == bare.aspect)
            count = -sum(count for count, _ in spellings)
            tolerating = self.tolerating(bare.key)
            if whole and count == size > 1:
                self.carried_by_all.setdefault(pool, set()).add(bare)
            widespread = 2 * count > size or bare in self.carried_by_all.get(pool, ())
            if bare.key == pool or (tolerating and widespread) or any(selects_pool(each, pool) for each in tolerating):
                yield spellings[0][1]
