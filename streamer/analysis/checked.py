"""What a check of a snapshot covered, and what it could not."""

from streamer.engine.state import ClusterState
from streamer.engine.subjects import SHAPES, enabled_checks
from streamer.model.checkpoint import MASTERS
from streamer.model.objects import KINDS
from streamer.model.snapshot import Snapshot
from streamer.model.text import count, some
from streamer.placement.labels import parse_pairs
from streamer.rules.api import Rules


def _rules(rules: Rules, state: ClusterState, snapshot: Snapshot, able: bool) -> set[str]:
    """Those with a check that could, or could not, be made."""
    return {
        check.rule
        for check in enabled_checks(rules, state.settings)
        for kind in SHAPES[check.scope][0]
        if snapshot.kinds.issuperset((kind, *check.needs)) == able
    }


def checked(rules: Rules, state: ClusterState, snapshot: Snapshot) -> list[str]:
    read = [count(len(state.objects[kind]), kind) for kind in KINDS if kind in snapshot.kinds and kind != "Scheduler"]
    flavour = "on OpenShift" if state.scheduler else "and no OpenShift Scheduler"
    lines = [f"{', '.join(read)} {flavour}, against {count(len(_rules(rules, state, snapshot, True)), 'rule')}."]
    standings: dict[tuple[bool, str], list[str]] = {}
    for master in state.pool(MASTERS):
        standings.setdefault((master.dedicated, master.why), []).append(master.name)
    for (dedicated, why), names in standings.items():
        lines.append(f"{some(names, 3)}: {'dedicated' if dedicated else 'schedulable'}, because {why}.")
    return (
        lines if standings or "Node" not in snapshot.kinds else [*lines, "No node is a master, as in a hosted cluster."]
    )


def not_checked(rules: Rules, state: ClusterState, snapshot: Snapshot) -> list[str]:
    lines = [f"{reason}." for reason in snapshot.unread]
    if unknown := [kind for kind in KINDS if kind not in snapshot.kinds]:
        run, silent = (_rules(rules, state, snapshot, able) for able in (True, False))
        effects = [
            f"{label}: {some(names, 30)}."
            for label, names in (("Skipped", silent - run), ("Partly skipped", silent & run))
            if names
        ]
        lines.append(" ".join([f"No {', '.join(unknown)} was read, so any that exist are unknown.", *effects]))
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
    if state.scheduler and parse_pairs(state.scheduler.default_selector) is None:
        lines.append("defaultNodeSelector does not parse, so admission refuses every new pod that it applies to.")
    if state.scheduler is None and snapshot.looks_like_openshift:
        lines.append(
            "The nodes look like OpenShift's, but there is no Scheduler object, so its policy is unknown. Add "
            "schedulers.config.openshift.io to the dump."
        )
    return lines
