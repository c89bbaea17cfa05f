"""What a check of a snapshot covered, and what it could not."""

from streamer.engine.checks import enabled_checks
from streamer.engine.state import ClusterState
from streamer.model.objects import KINDS
from streamer.model.snapshot import Snapshot
from streamer.model.text import count, some
from streamer.placement.labels import parse_pairs


def rules_run(state: ClusterState, snapshot: Snapshot) -> set[str]:
    checks = enabled_checks(state.settings).items()
    return {rule for (rule, kind), check in checks if snapshot.kinds.issuperset((kind, *check.needs))}


def checked(state: ClusterState, snapshot: Snapshot) -> list[str]:
    read = [count(len(state.objects[kind]), kind) for kind in KINDS if kind in snapshot.kinds and kind != "Scheduler"]
    flavour = "on OpenShift" if state.scheduler else "and no OpenShift Scheduler"
    lines = [f"{', '.join(read)} {flavour}, against {count(len(rules_run(state, snapshot)), 'rule')}."]
    standings: dict[tuple[bool, str], list[str]] = {}
    for master in state.masters():
        standings.setdefault((master.dedicated, master.why), []).append(master.name)
    for (dedicated, why), names in standings.items():
        lines.append(f"{some(names, 3)}: {'dedicated' if dedicated else 'schedulable'}, because {why}.")
    return (
        lines if standings or "Node" not in snapshot.kinds else [*lines, "No node is a master, as in a hosted cluster."]
    )


def not_checked(state: ClusterState, snapshot: Snapshot) -> list[str]:
    lines = [f"{reason}." for reason in snapshot.unread]
    if unknown := [kind for kind in KINDS if kind not in snapshot.kinds]:
        checks = enabled_checks(state.settings).items()
        silent = {rule for (rule, kind), check in checks if not snapshot.kinds.issuperset((kind, *check.needs))}
        run = rules_run(state, snapshot)
        effects = [
            f"{label}: {some(rules, 12)}."
            for label, rules in (("Skipped", silent - run), ("Partly skipped", silent & run))
            if rules
        ]
        lines.append(" ".join([f"No {', '.join(unknown)} was read, so any that exist are unknown.", *effects]))
    if not state.all_nodes_known:
        lines.append("Some nodes may be missing, so no pod is said to fit none.")
    daemonsets = {namespace for namespace, _ in state.objects["DaemonSet"]}
    if "Pod" in snapshot.kinds and snapshot.pod_namespaces is not None:
        doubtful = daemonsets - snapshot.pod_namespaces
        lines.append(
            f"The pods of {count(len(snapshot.pod_namespaces), 'namespace')} were read; those of any other are unknown"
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
