"""A DaemonSet wants zero pods, and so looks healthy.

It is eligible for no node, and there is a sign that it should be: its selector and affinity pick out some nodes, all of
which it is kept off, or it was seen to lose its last node through a change of its template or of a node's labels. A
DaemonSet whose pool has scaled to zero is left alone, and so is one that another rule reports at warning or above.

Severity: warning, after a minute.

Remedy: put the label back, correct the template, or tolerate the taint. If that is a pool's guard, first decide whether
the DaemonSet belongs in the pool.
"""

from collections.abc import Iterator

from streamer.model.differences import TEMPLATE_IN_USE
from streamer.model.labels import parse_selector, selects
from streamer.model.objects import Placement
from streamer.model.text import count, some
from streamer.model.times import STUCK, millis
from streamer.model.violations import Cause, Subject, Violation
from streamer.policy.nodes import NodeFacts
from streamer.rules import daemons, remedies, stranded
from streamer.rules.api import Check, Cluster, Daemon, Finding, Scope
from streamer.rules.prospects import Harm, Prospect
from streamer.rules.questions import group_of
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.next_pod import next_pod
from streamer.scheduling.taints import untolerated

_LOST_ITS_LAST_NODE = "lost-its-last-node"  # the case that stays open once the loss is no longer recent


def _passed_over(placement: Placement, node: NodeFacts) -> bool:
    return not labels_match(placement, node)


def _clearly_blocked(daemon: Daemon, node: NodeFacts) -> bool:
    if node.master or not daemons.only_tainted(daemon, node):
        return False
    critical = daemon.placement.priority_class == daemons.NODE_CRITICAL
    return bool(daemons.near_misses(daemon, node)) or (critical and daemons.may_be_awaited(daemon, node))


def _selected(selector: str, node: NodeFacts) -> bool:
    return selects(parse_selector(selector) or (), node.node.labels)


def _reported_elsewhere(cluster: Cluster, daemon: Daemon) -> bool:
    others = {
        "daemonset-blocked-by-taint": _clearly_blocked,
        "daemonset-misses-converged-node": daemons.repelled_by_role,
        "role-key-mismatch": daemons.misspells_role,
    }
    required = cluster.policy.required.get((daemon.obj.namespace, daemon.obj.name), ())
    return any(cluster.any_node(_selected, entry.nodes) for entry in required) or any(
        cluster.settings.enabled(rule) and cluster.any_node(test, daemon) for rule, test in others.items()
    )


def _just_lost_its_last_node(cluster: Cluster, daemon: Daemon) -> bool:
    """Whether it lost its last node in the past 15 minutes. After that, the violation lingers."""
    edit = cluster.change(daemon.obj, TEMPLATE_IN_USE)
    last = cluster.last_node(daemon.placement)
    born = cluster.change(daemon.obj)
    edited = millis(edit.time) if edit and edit.verb == "update" else 0
    if last and last.until >= max(edited, millis(born.time) if born else 0):
        relabelled = not last.deleted or cluster.node(last.node.name) is not None
        return relabelled and not cluster.passed(last.until + STUCK)
    return bool(edited) and not cluster.passed(edited + STUCK)


def _picks_out_nodes(cluster: Cluster, daemon: Daemon) -> bool:
    return cluster.any_node(labels_match, daemon.placement) and cluster.any_node(_passed_over, daemon.placement)


class RunsNowhere(Check[Daemon]):
    scope = Scope.DAEMONSET
    needs = ("Node", "Scheduler", "DaemonSet")
    self_mending = True
    may_be_deliberate = True

    def holds(self, cluster: Cluster, daemon: Daemon) -> bool:
        return (
            cluster.all_nodes_known
            and not cluster.any_node(daemons.eligible, daemon)
            and (_picks_out_nodes(cluster, daemon) or _just_lost_its_last_node(cluster, daemon))
            and not _reported_elsewhere(cluster, daemon)
        )

    def lingers(self, cluster: Cluster, daemon: Daemon, opened: Violation) -> bool:
        return opened.case == _LOST_ITS_LAST_NODE and not cluster.any_node(daemons.eligible, daemon)

    def cause(self, cluster: Cluster, daemon: Daemon) -> Cause | None:
        return stranded.cause_for(cluster, daemon.obj, daemon.placement)

    def describe(self, cluster: Cluster, daemon: Daemon) -> Finding:
        found = stranded.why_stranded(cluster, daemon.placement)
        lost = _just_lost_its_last_node(cluster, daemon)
        pod = next_pod(daemon.obj, cluster)
        fix = cluster.why(pod).nearest
        nearest = cluster.node(fix.node) if fix else None
        reasons = found.reasons
        remedy = stranded.way_out(cluster, pod, found)
        if cluster.any_node(accepts, daemon.placement):
            reasons = f"its namespace's node selector wants {' and '.join(map(str, daemon.namespace_filter))}"
            remedy = remedies.steps(
                remedies.kubectl("describe", "namespace", daemon.obj.namespace),
                remedies.note("Widen the node selector annotation of that namespace, or move the DaemonSet out of it."),
            )
        elif nearest and daemons.only_tainted(daemon, nearest) and not stranded.mend_its_node(cluster, pod, found):
            remedy = remedies.let_in(daemon.obj, nearest, untolerated(daemon.placement, nearest.lasting))
        loss = " It was seen to lose its last node." if lost else ""
        return Finding(
            "warning",
            f"{daemon.title} runs nowhere",
            f"{daemon.title} is eligible for none of {count(len(cluster.nodes()), 'node')}, so it wants no pods "
            f"and looks healthy: {reasons}.{loss}{found.near_miss}",
            remedy,
            group=group_of(daemon.obj),
            case=_LOST_ITS_LAST_NODE if lost else "",
        )


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    """Reports a new or edited DaemonSet that no node accepts. The check itself lets one wait for a pool at zero."""
    for change in prospect.daemons:
        daemon = change.daemon
        if not (change.is_edited and cluster.all_nodes_known) or cluster.any_node(daemons.eligible, daemon):
            continue
        if not (change.is_new or change.was_eligible):
            continue
        reasons = some({str(daemon.refusal(node)) for node in cluster.nodes()}, 3)
        # Charts ship a DaemonSet for each operating system, and `check` is quiet about one that selects no node.
        idle = change.is_new and not cluster.any_node(labels_match, daemon.placement)
        finding = Finding(
            "info" if idle else "warning",
            f"{daemon.title} runs nowhere",
            f"{daemon.title} would be eligible for no node: {reasons}.",
            remedies.note("Correct its selector, affinity or tolerations. If its pool is at zero, add an exception."),
            group_of(daemon.obj),
        )
        yield Harm(Subject.of(daemon.obj), "", finding)
