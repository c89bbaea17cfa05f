"""A master has a taint that its platform pods do not expect.

Platform DaemonSets tolerate the guard by name, so any other hard taint shuts them out: on OpenShift, DNS among them.
Their running pods survive a `NoSchedule` taint, so the harm shows at the next rollout. Guards, transient taints and
`node-role.kubernetes.io/etcd` are not foreign. Outside OpenShift this is reported only when it shuts out a DaemonSet
that tolerates a role key and would otherwise be eligible.

Severity: critical if it shuts out such a DaemonSet, else warning.

Remedy: remove the taint. If it is your own guard, add its key to `guard_keys`.
"""

from msgspec.structs import replace

from streamer.model.objects import Taint
from streamer.model.text import count, some
from streamer.model.violations import Cause, latest
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import ETCD, ROLE_KEYS
from streamer.rules import machines, remedies
from streamer.rules.api import Check, Cluster, Daemon, Finding, OnMasters, Scope
from streamer.rules.blame import taint_aspects
from streamer.scheduling.taints import barring_effect, tolerates_every_key


def _foreign(master: NodeFacts) -> tuple[Taint, ...]:
    guards = {guard for membership in master.pools for guard in membership.guards}
    return tuple(taint for taint in master.lasting if taint not in guards and taint.key != ETCD)


def _shut_out(cluster: Cluster, master: NodeFacts) -> list[Daemon]:
    foreign = _foreign(master)
    otherwise = replace(master, lasting=tuple(taint for taint in master.lasting if taint not in foreign))
    daemons = [
        daemon
        for daemon in cluster.daemons()
        if (
            tolerates_every_key(daemon.placement, barring_effect(master.guards))
            or any(t.key in ROLE_KEYS for t in daemon.placement.tolerations)
        )
        and daemon.refusal(master)
        and not daemon.refusal(otherwise)
    ]
    return sorted(daemons, key=lambda daemon: daemon.title)


class Foreign(OnMasters, Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node", "Scheduler")
    may_be_deliberate = True

    def holds(self, cluster: Cluster, master: NodeFacts) -> bool:
        return bool(_foreign(master) and (cluster.scheduler or _shut_out(cluster, master)))

    def cause(self, cluster: Cluster, master: NodeFacts) -> Cause | None:
        victims = [] if cluster.scheduler else _shut_out(cluster, master)
        return latest(
            cluster.change(master.node, "role", *taint_aspects(_foreign(master))),
            *(cluster.change(daemon.obj, "template") for daemon in victims),
        )

    def describe(self, cluster: Cluster, master: NodeFacts) -> Finding:
        foreign = _foreign(master)
        names = [f"{daemon.obj.namespace}/{daemon.obj.name}" for daemon in _shut_out(cluster, master)]
        taints = ", ".join(map(str, foreign))
        harm = "OpenShift's platform pods tolerate only the master taint"
        if names:
            harm = f"It shuts out {count(len(names), 'DaemonSet')} meant for masters: {some(names, 20)}"
        return Finding(
            "critical" if names else "warning",
            f"Masters have the foreign taint {taints}",
            f"Master {master.name} has the foreign taint {taints}. {harm}.",
            remedies.steps(remedies.guard_first(cluster, master), machines.untaint(cluster, master, foreign)),
            group=tuple(map(str, foreign)),
        )
