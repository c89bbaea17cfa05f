"""What a check of a snapshot covered, and what it could not."""

from collections.abc import Iterable

from msgspec import Struct

from streamer.analysis import idle_policy
from streamer.analysis.pools import pools_of, unlisted_daemonsets
from streamer.engine.judging.subjects import enabled_checks
from streamer.engine.scan import scan, state_of
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import MASTERS
from streamer.model.field_classes import not_modelled
from streamer.model.kinds import KINDS, OPTIONAL_KINDS, REQUIRED_KINDS, Kind, what_reading_adds
from streamer.model.labels import parse_pairs
from streamer.model.objects import NODE_POOL, Node, Pod, StatefulSet, Workload
from streamer.model.snapshot import Snapshot
from streamer.model.text import count, first, some
from streamer.model.times import iso
from streamer.rules.api import Rules

_POOLS_SHOWN = 20
_NOT_MODELLED = f"Not modelled: webhooks, Pod Security, {', '.join(not_modelled())}."


def _rules(rules: Rules, state: ClusterState, snapshot: Snapshot, able: bool) -> set[str]:
    """The names of the rules that have a check which the snapshot's kinds allow or, if not `able`, do not allow."""
    return {
        check.rule
        for check in enabled_checks(rules, state.settings)
        for kind, _ in check.shapes
        if snapshot.kinds.issuperset((kind, *check.needs)) == able
    }


class Scope(Struct):
    """What an all-clear covers. Every command and page that gives one says this beside it."""

    summary: str  # what was read, and any guess that a verdict rests on
    checked: list[str]
    policy: list[str]  # what the policy excepts, and those of its parts that do nothing
    not_checked: list[str]
    not_modelled: str = _NOT_MODELLED


def scope_of(rules: Rules, state: ClusterState, snapshot: Snapshot, excepted: Iterable[str] = ()) -> Scope:
    policy = [*idle_policy.matches_nothing(state), *excepted]
    return Scope(
        _summary(state, snapshot), _checked(rules, state, snapshot), policy, _not_checked(rules, state, snapshot)
    )


def scope_with_exceptions(rules: Rules, state: ClusterState, snapshot: Snapshot) -> Scope:
    """Returns the scope of a state that was not scanned yet. It scans to count what the exceptions take away."""
    if not state.settings.exceptions:
        return scope_of(rules, state, snapshot)
    now = snapshot.present()
    used = scan("", rules, state_of(snapshot, state.settings), snapshot, now).excepted
    return scope_of(rules, state, snapshot, idle_policy.exceptions(state.settings, used, now))


def _summary(state: ClusterState, snapshot: Snapshot) -> str:
    kinds: tuple[Kind, ...] = ("Node", "Pod")
    read = " and ".join(count(len(state.objects[kind]), kind.lower()) for kind in kinds if kind in snapshot.kinds)
    when = f", as they were at {iso(snapshot.present())}" if snapshot.memory else ""
    sentences = [f"Checked {read}{when} (--all has the details)."]
    guessed = [master for master in state.pool(MASTERS) if master.guessed and not master.dedicated]
    if guessed:
        sentences.append(f"{some((each.name for each in guessed), 3)}: schedulable, because {guessed[0].why}.")
    return " ".join(sentences)


def _checked(rules: Rules, state: ClusterState, snapshot: Snapshot) -> list[str]:
    read = [count(len(state.objects[kind]), kind) for kind in KINDS if kind in snapshot.kinds and kind != "Scheduler"]
    flavour = "on OpenShift" if state.scheduler else "and no OpenShift Scheduler"
    lines = [f"{', '.join(read)} {flavour}, against {count(len(_rules(rules, state, snapshot, True)), 'rule')}."]
    if snapshot.memory:
        lines.append(f"As it was at {iso(snapshot.present())}.")
    memberships: dict[tuple[bool, str], list[str]] = {}
    for master in state.pool(MASTERS):
        memberships.setdefault((master.dedicated, master.why), []).append(master.name)
    for (dedicated, why), names in memberships.items():
        lines.append(f"{some(names, 3)}: {'dedicated' if dedicated else 'schedulable'}, because {why}.")
    if not memberships and "Node" in snapshot.kinds:
        lines.append("No node is a master, as in a hosted cluster.")
    pools = [pool for pool in pools_of(state) if pool.nodes and (pool.declared or pool.guards)]
    return lines + first([f"{pool}." for pool in pools], _POOLS_SHOWN, "more pools.") + unlisted_daemonsets(state)


def _wanted_but_unread(snapshot: Snapshot) -> set[Kind]:
    """The optional kinds that were not read, less those that nothing in the cluster has a use for."""
    unread = set(OPTIONAL_KINDS) - snapshot.kinds
    objects = snapshot.objects.values()
    users = [obj for obj in objects if isinstance(obj, Pod | Workload)] if unread else []
    if not any(type(obj) is Node and NODE_POOL in obj.labels for obj in objects):
        unread.discard("NodePool")
    if not any(obj.demands and obj.demands.runtime_class for obj in users):
        unread.discard("RuntimeClass")
    if not any(obj.claims or (type(obj) is StatefulSet and obj.claim_templates) for obj in users):
        unread -= {"PersistentVolume", "PersistentVolumeClaim", "StorageClass"}
    if not snapshot.looks_like_openshift:
        unread -= {"MachineConfigPool", "MachineSet", "Machine"}
    if "PriorityClass" in snapshot.kinds:  # every cluster has two, so these were asked for too, and there are none
        unread -= {"ResourceQuota", "LimitRange"}
    return unread


def unknown_to_the_filters(snapshot: Snapshot) -> list[str]:
    """What `why` did not know."""
    lines = list(snapshot.unread)
    if adds := what_reading_adds(
        _wanted_but_unread(snapshot)
        - {"CronJob", "PodDisruptionBudget", "NodePool", "MachineConfigPool", "MachineSet", "Machine"}
    ):
        lines.append(f"not read, and so unknown: {adds}")
    if (read := snapshot.namespaces.get("Pod")) is not None:
        lines.append(
            f"only the pods of {some(read) or 'no namespace'} were read, so nodes may be fuller than they look"
        )
    return lines


def _not_checked(rules: Rules, state: ClusterState, snapshot: Snapshot) -> list[str]:
    lines = [f"{reason}." for reason in snapshot.unread]
    if off := [rule for rule in state.settings.rules if not state.settings.enabled(rule)]:
        lines.append(f"Switched off in the configuration: {some(off, 30)}.")
    if unknown := [kind for kind in REQUIRED_KINDS if kind not in snapshot.kinds]:
        run, silent = (_rules(rules, state, snapshot, able) for able in (True, False))
        effects = [
            f"{label}: {some(names, 30)}."
            for label, names in (("Skipped", silent - run), ("Partly skipped", silent & run))
            if names
        ]
        lines.append(" ".join([f"No {', '.join(unknown)} was read, so any that exist are unknown.", *effects]))
    if adds := what_reading_adds(_wanted_but_unread(snapshot)):
        lines.append(f"Not read, and so unknown: {adds}.")
    for kind, namespaces in sorted(snapshot.namespaces.items()):
        if kind != "Pod" and kind in snapshot.kinds:
            lines.append(f"The {kind}s of {some(namespaces) or 'no namespace'} were read; any others are unknown.")
    if not state.all_nodes_known:
        lines.append("Some nodes may be missing, so no pod is said to fit none.")
    daemonsets = {namespace for namespace, _ in state.objects["DaemonSet"]}
    if "Pod" in snapshot.kinds and (read := snapshot.namespaces.get("Pod")) is not None:
        doubtful = daemonsets - read
        lines.append(
            f"The pods of {count(len(read), 'namespace')} were read; those of any other are unknown"
            + (f", so no pod is missed for the DaemonSets in {some(doubtful)}." if doubtful else ".")
        )
    if state.scheduler and (absent := {namespace for namespace in daemonsets if state.namespace(namespace) is None}):
        lines.append(
            f"The DaemonSets in {some(absent)} were not judged: on OpenShift that takes their Namespace objects."
        )
    entries = [entry for pool in state.settings.pools for _, entry in pool.entries()]
    entries += [entry for rule in state.policy.house.enabled for entry in rule.pods + rule.never_beside]
    if any(entry.namespace_labels for entry in entries) and "Namespace" not in snapshot.kinds:
        lines.append("Without the Namespace objects, no pod is found at fault by `namespace_labels`.")
    if state.scheduler and parse_pairs(state.scheduler.default_selector) is None:
        lines.append("defaultNodeSelector does not parse, so admission refuses every new pod that it applies to.")
    if state.scheduler is None and snapshot.looks_like_openshift:
        lines.append(
            "The nodes look like OpenShift's, but there is no Scheduler object, so its policy is unknown. Add "
            "schedulers.config.openshift.io to the dump."
        )
    return lines
