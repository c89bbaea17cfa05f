"""A first policy, from what a cluster looks like today. What is only a guess is commented out."""

import glob
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from streamer.analysis.policy_text import entry, exception_for, scalar
from streamer.analysis.pools import daemonsets_in
from streamer.engine.state.cluster import ClusterState
from streamer.model.labels import parse_selector, selects
from streamer.model.objects import OS, Placement, Taint
from streamer.model.owners import lasting_workload, workload_name
from streamer.model.text import clean, count, name_from, some
from streamer.model.violations import Violation
from streamer.policy.inferred import FARGATE, selects_pool, short_name
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import role_labels
from streamer.scheduling.fit import accepts, labels_match
from streamer.scheduling.taints import tolerates_guard

_USUALLY_MEANT = "blanket-toleration-on-master"
_INFRA = "node-role.kubernetes.io/infra"
_LINUX = "kubernetes.io/os=linux"
# Every node has these, and they seldom say what it is for.
_GENERIC = ("kubernetes.io/", "beta.kubernetes.io/", "topology.", "failure-domain.", "node.kubernetes.io/")
_GROUPS = ("eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool")
_UNTOLERATED = "No pod tolerates this taint, so it may be there to quarantine or retire these nodes."
_PARTLY_READ = "Only some pods were read, so these lists may lack some that belong. Complete them, then take off the #."
_PARTLY_TAINTED = "Only some of these nodes carry the taint. Either the others have lost it, or this is no pool."


@dataclass
class _Pool:
    selector: str
    nodes: list[NodeFacts]
    guards: list[Taint]
    doubt: str = ""  # why it is only a guess


def _selected(state: ClusterState, selector: str) -> list[NodeFacts]:
    return [
        node for _, node in sorted(state.nodes.items()) if selects(parse_selector(selector) or (), node.node.labels)
    ]


def _all_pods_read(state: ClusterState) -> bool:
    return "Pod" in state.listed and "Pod" not in state.known_in


def _label_for(taint: Taint, carriers: list[NodeFacts], sizes: Counter[str], users: Iterable[Placement]) -> str | None:
    """Picks the label that best identifies the tainted nodes. If other nodes have it too, its pods must select it."""
    ranked = []
    for key, value in set.intersection(*(set(node.node.labels.items()) for node in carriers)):
        label = f"{key}={value}"
        generic = key.startswith(_GENERIC)
        chosen = any(selects_pool(user, label) for user in users)
        exact = sizes[label] == len(carriers)
        alike = bool({key, value} & {taint.key, taint.value} - {""})
        if (exact and (chosen or alike or not generic)) or (
            chosen and not generic and 2 * len(carriers) >= sizes[label]
        ):
            ranked.append((not chosen, not exact, not alike, generic, label))
    return min(ranked)[-1] if ranked else None


def _pools(state: ClusterState) -> list[_Pool]:
    pools = {
        selector: _Pool(selector, _selected(state, selector), list(guards))
        for selector, guards in sorted(state.inference.guards.items())
    }
    # A declared pool takes every node with its label, masters too.
    pools = {selector: pool for selector, pool in pools.items() if pool.nodes == state.pool(selector)}
    sizes = Counter(f"{key}={value}" for node in state.nodes.values() for key, value in node.node.labels.items())
    carriers: dict[Taint, list[NodeFacts]] = {}
    for node in state.nodes.values():
        known = {taint for membership in node.pools if membership.pool in pools for taint in membership.guards}
        if node.master:
            continue
        for taint in set(node.lasting) - known - {FARGATE}:
            carriers.setdefault(taint, []).append(node)
    for taint, nodes in sorted(carriers.items()):
        users = state.inference.tolerating(taint.key)
        if label := _label_for(taint, nodes, sizes, users):
            doubt = _PARTLY_TAINTED if sizes[label] > len(nodes) else ""
            if not users and _all_pods_read(state):
                doubt = _UNTOLERATED
            pool = pools.setdefault(label, _Pool(label, _selected(state, label), [], doubt))
            if pool.doubt == doubt:
                pool.guards.append(taint)
    if not any(selector.startswith(_INFRA) for selector in pools) and (infra := _selected(state, _INFRA)):
        pools[_INFRA] = _Pool(_INFRA, infra, [])  # they cost no subscription only while no application runs there
    return list(pools.values())


def _tenants(state: ClusterState, pool: _Pool) -> Iterator[str]:
    """Writes a pool's `allow` list, with one entry for each namespace that runs there or would be let in."""
    welcome: dict[str, set[str]] = {}
    intruders: dict[str, set[str]] = {}
    for node in pool.nodes:
        missing = [guard for membership in node.pools for guard in membership.missing]
        for pod in state.pods.on(node.name):
            if pod.ordinary:
                group = welcome if all(tolerates_guard(pod.placement, guard) for guard in missing) else intruders
                name = "/".join(lasting_workload(pod)) if pod.owner else f"Pod/{pod.name}"
                if not all(tolerates_guard(pod.placement, guard) for guard in pool.guards):
                    name += " (does not tolerate the guard)"
                group.setdefault(pod.namespace, set()).add(name)
    guarded = [replace(node, lasting=tuple(pool.guards)) for node in pool.nodes[:20]]
    for kind in ("Deployment", "StatefulSet", "CronJob"):
        for workload in state.objects[kind].values():
            if pool.guards and any(accepts(workload.placement, node) for node in guarded):
                welcome.setdefault(workload.namespace, set()).add(workload_name(workload))
    yield (
        "  allow:" if welcome else "  # No pod was seen there. With no `allow`, whatever tolerates every guard may run."
    )
    for namespace, names in sorted(welcome.items()):
        yield f"    {entry(namespace=glob.escape(namespace))}  # {some(names, 3)}"
    for namespace in sorted(intruders.keys() - welcome.keys()):
        yield f"    # Left out, because it got in past a missing guard: {some(intruders[namespace], 3)} in {namespace}"
    yield from _agents(state, pool, guarded)
    if not _all_pods_read(state):
        return
    inside = {node.name for node in pool.nodes}
    elsewhere = {pod.namespace for pod in state.objects["Pod"].values() if pod.node and pod.node not in inside}
    if only_here := [entry(namespace=glob.escape(namespace))[2:] for namespace in sorted(welcome.keys() - elsewhere)]:
        yield f"  # confine: [{', '.join(only_here)}]  # these run nowhere else today"


def _agents(state: ClusterState, pool: _Pool, guarded: list[NodeFacts]) -> Iterator[str]:
    """Writes a pool's `allow_daemonsets`: those that would get past its guards, or run there and are not known."""
    running = daemonsets_in(state, (node.name for node in pool.nodes))
    welcome = {key for key, daemon in state.daemons.items() if any(daemon.refusal(node) is None for node in guarded)}
    welcome |= running - state.daemons.keys()
    yield "  allow_daemonsets:" if welcome else "  allow_daemonsets: []"
    for namespace, name in sorted(welcome):
        yield f"    {entry(namespace=glob.escape(namespace), workload=f'DaemonSet/{glob.escape(name)}')}"
    if left_out := running - welcome:
        yield f"    # Left out, because the guards would keep them off: {some(map('/'.join, left_out), 3)}"


def _pool_lines(state: ClusterState) -> Iterator[str]:
    names = Counter[str]()
    for pool in _pools(state):
        key, _, value = pool.selector.partition("=")
        name = name_from(short_name(key if value in ("", "true") else pool.selector), 50)
        names[name] += 1
        # Where the nodes disagree on the value, any will do.
        carried = {taint for node in pool.nodes for taint in node.lasting}
        guards = (
            guard if all(t == guard for t in carried if t.aspect == guard.aspect) else Taint(guard.key, guard.effect)
            for guard in pool.guards
        )
        lines = [
            f"- name: {scalar(name if names[name] == 1 else f'{name}-{names[name]}')}",
            f"  nodes: {scalar(pool.selector)}  # {some((node.name for node in pool.nodes), 3)}",
            f"  taints: [{', '.join(dict.fromkeys(scalar(str(guard)) for guard in guards))}]",
        ]
        if pool.doubt:
            yield f"# {pool.doubt}"
            yield from (f"# {line}" for line in lines)
        elif _all_pods_read(state):
            yield from (*lines, *_tenants(state, pool))
        else:
            yield from (*lines, f"  # {_PARTLY_READ}")
            yield from (f"  # {line[2:]}" for line in _tenants(state, pool))


def _autoscaled_lines(state: ClusterState) -> Iterator[str]:
    """Offers each node group of a cloud. Its labels do not say whether it can grow, so that is left to the reader."""
    groups = Counter(
        f"{key}={node.node.labels[key]}" for node in state.nodes.values() for key in _GROUPS if key in node.node.labels
    )
    for selector, size in sorted(groups.items()):
        yield f"# - {scalar(selector)}  # {count(size, 'node')} today"


def _required_lines(state: ClusterState) -> Iterator[str]:
    """Suggests as required each DaemonSet that can run on every node of its kind. A near miss is a comment."""
    for (namespace, name), daemon in sorted(state.daemons.items()):
        eligible = {node.name for node in state.nodes.values() if daemon.refusal(node) is None}
        skipped = [node for node in state.nodes.values() if node.name not in eligible]
        clauses = [_LINUX] if eligible and (OS, "linux") in daemon.placement.selector else []
        if any(FARGATE in node.lasting for node in state.nodes.values()):
            clauses.append(f"{FARGATE.key}!={FARGATE.value}")
        if not any(state.nodes[node].master for node in eligible):
            clauses += sorted({f"!{key}" for node in skipped for key in role_labels(node.node)})
        wanted = _selected(state, ",".join(clauses))
        holes = [node for node in wanted if node.name not in eligible]
        line = entry(namespace=namespace, name=name, nodes=",".join(clauses))
        if wanted and not holes:
            yield line
        elif holes and (2 * len(holes) < len(wanted) or all(labels_match(daemon.placement, n) for n in holes)):
            yield f"# {line}  # skips {count(len(holes), 'node')}, such as {holes[0].name}: {daemon.refusal(holes[0])}"


def _section(key: str, about: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", f"# {about}", f"{key}:" if body else f"{key}: []", *body]


def suggest(state: ClusterState, violations: Iterable[Violation]) -> str:
    """Drafts a policy for a cluster that has no declared pool. `violations` are what `check` finds in it."""
    accepted = (
        exception_for(violation, state, "it ran there when this policy was written")
        for violation in violations
        if violation.rule == _USUALLY_MEANT and violation.severity != "info"
    )
    lines = [
        "# A policy for Streamer, from the cluster as it is today. Read it, and delete what is not meant to be so.",
        "# Try it with `streamer check --config FILE`. docs/policy.md explains every key.",
        *_section("pools", "Reserved nodes: the taints that guard them, and who may run there.", _pool_lines(state)),
        *_section(
            "required_daemonsets", "Agents that must run on every node that is selected.", _required_lines(state)
        ),
        *_section(
            "exceptions",
            "Findings that are accepted. Add `until: DATE` to any that should end.",
            dict.fromkeys(accepted),
        ),
    ]
    if groups := list(_autoscaled_lines(state)):
        lines += _section("autoscaled", "Take the # off each group that an autoscaler can add nodes to.", groups)
    return "".join(f"{clean(line)}\n" for line in lines)
