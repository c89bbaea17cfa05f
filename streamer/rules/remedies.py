"""Commands that can be pasted. Every word from the cluster is quoted; advice goes on `#` lines."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from streamer.model.labels import satisfies
from streamer.model.objects import (
    Machine,
    MachineSet,
    NodePool,
    Placement,
    Pod,
    Requirement,
    Taint,
    Term,
    Toleration,
    Workload,
)
from streamer.model.steps import Remedy, Step
from streamer.model.text import clean
from streamer.policy.inferred import FARGATE, short_name
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import ARBITER, MASTER, ROLE_KEYS, WORKER, role_labels
from streamer.rules.api import Cluster, Daemon
from streamer.rules.daemons import repelled_by_role
from streamer.rules.questions import last_unguarded_period
from streamer.scheduling.fit import labels_match
from streamer.scheduling.judge import Host
from streamer.scheduling.taints import eviction_delay

_NOT_PLAIN = re.compile(r"[^\w .,:/=+@-]")


def kubectl(*words: str, stdin: str = "") -> Remedy:
    command = shlex.join(["kubectl", *map(clean, words)])
    if stdin:
        command += f" <<<{shlex.quote(stdin)}"
    return (Step(commands=(command,)),)


def note(text: str) -> Remedy:
    """Makes a step that only gives advice. An empty text makes none."""
    # Interactive zsh does not take `#` as a comment, so nothing that a shell acts on may follow it.
    return (Step(note="# " + _NOT_PLAIN.sub(" ", text)),) if text else ()


def steps(*parts: Remedy) -> Remedy:
    """Joins remedies, with each step once."""
    return tuple(dict.fromkeys(step for part in parts for step in part))


def taint(node: NodeFacts, taints: Iterable[Taint]) -> Remedy:
    return kubectl("taint", "node", node.name, *map(str, taints), "--overwrite")


def untaint(node: NodeFacts, taints: Iterable[Taint]) -> Remedy:
    return kubectl("taint", "node", node.name, *(f"{taint.key}:{taint.effect}-" for taint in taints))


def label(node: Host, labels: Mapping[str, str | None]) -> Remedy:
    """Sets labels, and removes those that map to None."""
    edits = (f"{key}-" if value is None else f"{key}={value}" for key, value in labels.items())
    return kubectl("label", "node", node.name, *edits, "--overwrite")


def delete(pod: Pod, *flags: str) -> Remedy:
    return kubectl("-n", pod.namespace, "delete", "pod", pod.name, *flags)


def guards_for(cluster: Cluster, master: NodeFacts) -> tuple[Taint, ...]:
    """The guard that this cluster's workloads expect. Another spelling would shut out its DaemonSets."""
    period = last_unguarded_period(cluster, master)
    if master.arbiter:
        return (Taint(ARBITER, "NoSchedule"),)
    if cluster.scheduler:
        return (Taint(MASTER, "NoSchedule"),)
    if period and period.lost:
        return period.lost
    peers = next((peer.guards for peer in cluster.masters() if peer.guards and not peer.arbiter), ())
    return (
        peers or tuple(cluster.guards_seen()[:1]) or (Taint((role_labels(master.node) or ROLE_KEYS)[0], "NoSchedule"),)
    )


def _takes_ordinary_pods(exclusive: frozenset[str], node: NodeFacts) -> bool:
    closed = node.lasting or node.node.cordoned or node.node.unready_since
    return not closed and not any(membership.missing or membership.pool in exclusive for membership in node.pools)


def if_there_is_another_node(cluster: Cluster, command: Remedy) -> Remedy:
    """Returns a command that closes a node or empties it, or a warning if no other node takes ordinary pods."""
    exclusive = frozenset(pool.name for pool in cluster.settings.pools if pool.allow is not None)
    if not cluster.all_nodes_known or cluster.any_node(_takes_ordinary_pods, exclusive):
        return command
    warning = "No other node would take ordinary pods. First add one, or open one to them, and then run streamer check."
    return steps(kubectl("get", "nodes"), note(warning))


def guard(cluster: Cluster, node: NodeFacts, guards: Iterable[Taint]) -> Remedy:
    """Puts guards back. A NoExecute one would evict the pods that got in all at once, so it is left for last."""
    guards = tuple(guards)
    evicting = tuple(each for each in guards if each.effect == "NoExecute")
    pods = cluster.pods_on(node.name) if evicting else ()
    if not any(pod.ordinary and pod.owner and eviction_delay(pod.placement, evicting) is not None for pod in pods):
        return if_there_is_another_node(cluster, taint(node, guards))
    closing = taint(node, dict.fromkeys(replace(each, effect="NoSchedule") for each in guards))
    advice = (
        f"That closes the node. NoExecute would evict past any budget, so move the pods, and then add {evicting[0]}"
    )
    return if_there_is_another_node(cluster, steps(closing, note(advice)))


def restore_guard(cluster: Cluster, master: NodeFacts) -> Remedy:
    if cluster.scheduler and cluster.scheduler.masters_schedulable and not master.arbiter:
        patch = '{"spec":{"mastersSchedulable":false}}'
        return steps(
            if_there_is_another_node(
                cluster, kubectl("patch", "schedulers.config.openshift.io", "cluster", "--type=merge", "-p", patch)
            ),
            note("While mastersSchedulable is true, the machine-config operator removes a taint added by hand."),
        )
    return guard(cluster, master, guards_for(cluster, master))


def guard_first(cluster: Cluster, master: NodeFacts) -> Remedy:
    """The step to put ahead of one that would let pods onto an unguarded master."""
    return restore_guard(cluster, master) if master.dedicated and not master.guards else ()


def guard_every_master(cluster: Cluster, first: NodeFacts) -> Remedy:
    """The steps to put ahead of moving a pod off a master, or it could land on the next one that has no guard."""
    return steps(*(guard_first(cluster, master) for master in (first, *cluster.masters())))


def tolerating(placement: Placement, taints: Iterable[Taint]) -> Placement:
    added = tuple(Toleration(taint.key, "Exists", effect=taint.effect) for taint in taints)
    return replace(placement, tolerations=placement.tolerations + added)


def _requirements(requirements: tuple[Requirement, ...]) -> list[dict[str, object]]:
    return [{"key": r.key, "operator": r.operator} | ({"values": r.values} if r.values else {}) for r in requirements]


def _term(term: Term) -> dict[str, object]:
    parts = {"matchExpressions": term.expressions, "matchFields": term.fields}
    return {name: _requirements(requirements) for name, requirements in parts.items() if requirements}


def _toleration(t: Toleration) -> dict[str, object]:
    fields = {
        "key": t.key,
        "operator": t.operator,
        "value": t.value,
        "effect": t.effect,
        "tolerationSeconds": t.seconds,
    }
    return {name: value for name, value in fields.items() if value not in ("", None)}


def _patch(workload: Workload, style: str, body: object) -> Remedy:
    target = (workload.kind.lower(), workload.name, f"--type={style}")
    return kubectl("-n", workload.namespace, "patch", *target, "-p", json.dumps(body, separators=(",", ":")))


def _add_tolerations(workload: Workload, tolerations: Sequence[Toleration]) -> Remedy:
    """Appends tolerations. A merge patch would replace the list, and undo a fix that was pasted before."""
    path = "/spec/template/spec/tolerations"
    values = list(map(_toleration, tolerations))
    append = _patch(workload, "json", [{"op": "add", "path": f"{path}/-", "value": value} for value in values])
    if workload.placement.tolerations:
        return append
    begin_the_list = _patch(workload, "json", [{"op": "add", "path": path, "value": values}])
    return (Step(commands=append[0].commands + begin_the_list[0].commands),)


def patch(workload: Workload, wanted: Placement) -> Remedy:
    """The commands that turn the template's placement into `wanted`. Tolerations can only be added."""
    have = workload.placement
    spec: dict[str, object] = {}
    if wanted.selector != have.selector:
        spec["nodeSelector"] = dict.fromkeys(dict(have.selector)) | dict(wanted.selector)
    if wanted.affinity != have.affinity:
        required = None if wanted.affinity is None else {"nodeSelectorTerms": list(map(_term, wanted.affinity))}
        spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    added = wanted.tolerations[len(have.tolerations) :]
    return steps(
        in_git_first(workload),
        _add_tolerations(workload, added) if added else (),
        _patch(workload, "merge", {"spec": {"template": {"spec": spec}}}) if spec else (),
        _managed(workload),
    )


def in_git_first(obj: Workload | NodePool | MachineSet | Machine) -> Remedy:
    """The note to put ahead of an edit, if a GitOps tool would undo that."""
    if not obj.gitops:
        return ()
    return note(f"{obj.gitops} manages {obj.kind} {obj.name}, so this change belongs in Git. A manual edit is undone.")


def _managed(workload: Workload) -> Remedy:
    manager = workload.managed_by or ("An OpenShift operator" if workload.namespace.startswith("openshift-") else "")
    if workload.gitops or not manager:
        return ()
    return note(f"{manager} manages this {workload.kind} and will undo a manual edit: make the change there.")


def edit_tolerations(workload: Workload, edits: Mapping[Toleration, Toleration | None]) -> Remedy:
    """Replaces tolerations, or takes out those that map to None. The patch fails if the list has changed since."""
    operations: list[dict[str, object]] = []
    for index, toleration in reversed(list(enumerate(workload.placement.tolerations))):
        path = f"/spec/template/spec/tolerations/{index}"
        if toleration in edits:
            operations.append({"op": "test", "path": path, "value": _toleration(toleration)})
            new = edits[toleration]
            operations.append(
                {"op": "replace", "path": path, "value": _toleration(new)} if new else {"op": "remove", "path": path}
            )
    return steps(in_git_first(workload), _patch(workload, "json", operations), _managed(workload))


def let_in(daemonset: Workload, node: NodeFacts, blocking: tuple[Taint, ...]) -> Remedy:
    """Lets a DaemonSet that is not required onto a node. If a guard is in the way, it only states the choice."""
    keys = {taint.key for taint in blocking}  # the toleration would be for any value
    pools = [each.pool for each in node.pools if any(guard.key in keys for guard in each.guards + each.missing)]
    if not pools and FARGATE not in blocking:
        return patch(daemonset, tolerating(daemonset.placement, blocking))
    choice = "Fargate runs no DaemonSet. If its work is needed there, run it as a sidecar."
    if pools:
        choice = (
            f"That taint guards pool {short_name(pools[0])}. If this DaemonSet belongs there, list it under "
            "required_daemonsets, and the fix will follow. If not, give it a nodeSelector that leaves the pool out."
        )
    return steps(kubectl("-n", daemonset.namespace, "describe", f"daemonset/{daemonset.name}"), note(choice))


def admit_to_converged(daemon: Daemon, node: NodeFacts) -> Remedy:
    """Let a DaemonSet that repels masters onto converged ones, and where possible only those."""
    template = daemon.obj.placement
    if labels_match(template, node):
        return note(f"Take the role keys out of the node selector annotation of namespace {daemon.obj.namespace}.")
    as_worker = (Requirement(WORKER, "Exists"),) if WORKER in node.node.labels else ()
    added = []
    for term in template.affinity or ():
        kept = tuple(r for r in term.expressions if r.key not in ROLE_KEYS or satisfies(node.node.labels, r))
        if kept != term.expressions:
            added.append(replace(term, expressions=kept + as_worker))
    # An empty term matches nothing, so "any node" has to be said by having no affinity.
    affinity = None if Term() in added else (*(template.affinity or ()), *added)
    return patch(daemon.obj, replace(template, affinity=affinity))


def keep_daemonsets(cluster: Cluster, before: NodeFacts, after: NodeFacts) -> list[Remedy]:
    """The steps to put ahead of relabelling a master, so that no DaemonSet comes to miss it."""
    return [
        admit_to_converged(daemon, after)
        for daemon in sorted(cluster.daemons(), key=lambda daemon: daemon.title)
        if repelled_by_role(daemon, after) and not repelled_by_role(daemon, before)
    ]


def guards_to_restore(cluster: Cluster, node: NodeFacts) -> list[Taint]:
    """The guards that a node lacks, with the value that it had or that its peers have: a toleration may ask for it."""
    found = []
    for membership in node.other_pools:
        for guard in membership.missing:
            unguarded_periods = reversed(cluster.unguarded_periods(node.name, membership.pool))
            lost = [taint for period in unguarded_periods if period.guard == guard for taint in period.lost]
            peers = [] if lost or guard.value else cluster.pool(membership.pool)
            theirs = (taint for peer in peers for taint in peer.node.taints if taint.aspect == guard.aspect)
            found.append(lost[0] if lost else next(theirs, guard))
    return list(dict.fromkeys(found))


def see_what_keeps(pod: Pod) -> Remedy:
    """Advises finding out why a pod stays that was told to go. Forcing it could leave two writing to one volume."""
    look = kubectl("-n", pod.namespace, "get", f"pod/{pod.name}", "-o", "yaml")
    return steps(look, note("See its finalizers and its grace period, and then the log of the kubelet there."))
