"""Whether the control plane outlives the lost nodes. Without it, no pod is made again."""

from collections.abc import Collection

from streamer.analysis.whatif.disruption import Disruption
from streamer.engine.state.cluster import ClusterState
from streamer.model.checkpoint import MASTERS
from streamer.policy.roles import ETCD
from streamer.rules.prospects import ControlPlaneLoss
from streamer.scheduling.node_sets import positions


def _left(state: ClusterState, members: Collection[str], lost: Collection[str]) -> list[str]:
    return sorted(name for name in members if name not in lost and state.nodes[name].node.ready)


def _etcd_runs_on(state: ClusterState, masters: Collection[str]) -> bool:
    """OpenShift always runs etcd on its masters. Elsewhere a static pod shows it, and without one it may be outside."""
    if state.scheduler:
        return len(masters) != 2  # two masters alone fence each other, and the survivor goes on
    return any(pod.mirror and pod.name.startswith("etcd") for master in masters for pod in state.pods.on(master))


def control_plane_loss(state: ClusterState, disruption: Disruption) -> ControlPlaneLoss | None:
    """Returns what the lost nodes would do to the API servers or to etcd's majority, or None if both outlive them."""
    if not disruption.lost:
        return None  # a drain leaves static pods running
    lost = disruption.nodes
    masters = set(state.pools.get(MASTERS, ()))
    if masters & lost:
        left = _left(state, masters, lost)
        if all(state.nodes[name].arbiter for name in left):
            # Whoever runs one master has chosen to do without it at times, so that fails no change.
            return ControlPlaneLoss("API server", sorted(masters), [], certain=len(masters) > 1)
    nodes = state.layout.nodes
    labelled = {nodes.hosts[position].name for position in positions(nodes.with_label(ETCD))}
    members = labelled or masters
    left = _left(state, members, lost)
    if members & lost and len(left) <= len(members) / 2:
        certain = len(members) > 1 and (bool(labelled) or _etcd_runs_on(state, masters))
        return ControlPlaneLoss("etcd", sorted(members), left, certain)
    return None
