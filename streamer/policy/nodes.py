"""What a node is, given the cluster's policy: master or not, dedicated or schedulable, steady or in flux."""

from typing import NamedTuple

from msgspec import Struct

from streamer.model.checkpoint import ANY_GUARD, MASTERS
from streamer.model.objects import MachineSet, Node, NodePool, Taint
from streamer.model.settings import Settings
from streamer.policy.roles import ARBITER, CRITICAL_ADDONS, ROLE_KEYS, WORKER, role_labels
from streamer.scheduling.judge import Host
from streamer.scheduling.taints import HARD, is_transient

IBM_WORKER = "ibm-cloud.kubernetes.io/worker-id"  # IBM Cloud gives its workers the master label


class MasterPolicy(NamedTuple):
    """The facts about the whole cluster that decide what a master is meant to be."""

    masters_schedulable: bool | None  # None outside OpenShift
    masters_only: bool
    guard_seen: bool  # some master has a guard, or had one


class PoolMembership(Struct, frozen=True, gc=False):
    """A node in one of its pools. The masters are one of them."""

    pool: str
    reserved: bool  # meant to be free of ordinary pods
    guards: tuple[Taint, ...]  # those that it carries
    missing: tuple[Taint, ...]
    unlabelled: bool = False  # the pool's selector no longer matches, but pods that the pool allowed still run there


class NodeFacts(Host, frozen=True, kw_only=True):
    """A node, with what the policy makes of it."""

    steady: bool  # Ready, not cordoned, and free of hard transient taints
    pools: tuple[PoolMembership, ...] = ()
    master: bool = False  # the fields below are set only for a master
    guards: tuple[Taint, ...] = ()
    dedicated: bool = False
    converged: bool = False
    why: str = ""  # what decided between dedicated and schedulable
    guessed: bool = False  # neither a setting nor a guard of its own did
    arbiter: bool = False  # it is always dedicated, has a guard of its own, and is expected to run no DaemonSet

    @property
    def other_pools(self) -> tuple[PoolMembership, ...]:
        """Its membership of each pool but that of the masters."""
        if not self.master:
            return self.pools
        return tuple(membership for membership in self.pools if membership.pool != MASTERS)

    def membership(self, pool: str) -> PoolMembership | None:
        return next((membership for membership in self.pools if membership.pool == pool), None)


def guard_keys(settings: Settings, openshift: bool) -> frozenset[str]:
    return frozenset((*ROLE_KEYS, *settings.guard_keys, *(() if openshift else (CRITICAL_ADDONS,))))


def is_master(node: Node, runs_apiserver: bool) -> bool:
    return IBM_WORKER not in node.labels and (runs_apiserver or bool(role_labels(node)) or ARBITER in node.labels)


def _dedication(node: Node, guarded: bool, policy: MasterPolicy, settings: Settings) -> tuple[bool, str]:
    if ARBITER in node.labels:
        return True, "it is the arbiter"
    if settings.masters != "auto":
        return settings.masters == "dedicated", f"the configuration says `masters: {settings.masters}`"
    if policy.masters_schedulable is not None:
        return not policy.masters_schedulable, f"mastersSchedulable is {str(policy.masters_schedulable).lower()}"
    if guarded:
        dedicated = True
        evidence = "it has a guard taint"
    elif WORKER in node.labels:
        dedicated = False
        evidence = "it has the worker label and no guard taint"
    elif policy.masters_only:
        dedicated = False
        evidence = "it has no guard taint and the cluster has only masters"
    elif policy.guard_seen:
        dedicated = True
        evidence = "it or another master has a guard taint, or had one"
    else:
        dedicated = False
        evidence = "no master was seen with a guard taint"
    other = "schedulable" if dedicated else "dedicated"
    return dedicated, f"{evidence} (if that guess is wrong, set `masters: {other}`)"


def lasting_taints(node: Node | NodePool | MachineSet, settings: Settings) -> tuple[Taint, ...]:
    return tuple(t for t in node.taints if t.effect in HARD and not is_transient(t.key, settings.transient_taints))


def facts(
    node: Node, master: bool, pools: tuple[PoolMembership, ...], policy: MasterPolicy, settings: Settings
) -> NodeFacts:
    """Works out what the policy makes of a node. `pools` are those beside the masters."""
    hard = [taint for taint in node.taints if taint.effect in HARD]
    lasting = lasting_taints(node, settings)
    steady = node.ready and not node.cordoned and len(lasting) == len(hard)
    if not master:
        return NodeFacts(node=node, name=node.name, lasting=lasting, steady=steady, pools=pools)
    arbiter = ARBITER in node.labels
    keys = {ARBITER} if arbiter else guard_keys(settings, policy.masters_schedulable is not None)
    guards = tuple(taint for taint in hard if taint.key in keys)
    dedicated, why = _dedication(node, bool(guards), policy, settings)
    return NodeFacts(
        node=node,
        name=node.name,
        lasting=lasting,
        steady=steady,
        pools=(PoolMembership(MASTERS, dedicated, guards, (ANY_GUARD,) if dedicated and not guards else ()), *pools),
        master=True,
        guards=guards,
        dedicated=dedicated,
        converged=not dedicated and (WORKER in node.labels or policy.masters_only),
        why=why,
        guessed=settings.masters == "auto" and policy.masters_schedulable is None and not (guards or arbiter),
        arbiter=arbiter,
    )
