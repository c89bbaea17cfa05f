"""Signs that a DaemonSet belongs on a node that it is kept off. Each is a test for `Cluster.any_node` too."""

from msgspec.structs import replace

from streamer.model.objects import Toleration
from streamer.policy import roles
from streamer.policy.nodes import NodeFacts
from streamer.rules.api import Daemon
from streamer.scheduling.filters.taint_toleration import Untolerated
from streamer.scheduling.taints import untolerated

NODE_CRITICAL = "system-node-critical"


def eligible(daemon: Daemon, node: NodeFacts) -> bool:
    return daemon.refusal(node) is None


def only_tainted(daemon: Daemon, node: NodeFacts) -> bool:
    return isinstance(daemon.refusal(node), Untolerated)


def repelled_by_role(daemon: Daemon, node: NodeFacts) -> bool:
    """Whether the DaemonSet is kept off a converged node only by that node's role labels."""
    if not node.converged or eligible(daemon, node):
        return False
    return daemon.refusal(roles.without_role_labels(node)) is None


def misspells_role(daemon: Daemon, node: NodeFacts) -> bool:
    """Whether the DaemonSet is kept off a master only because the two spell its role differently."""
    if not node.master or eligible(daemon, node) or not roles.named_role_keys(daemon.placement):
        return False
    respelled = Daemon.of(
        replace(daemon.obj, placement=roles.unify_placement(daemon.obj.placement)),
        tuple(map(roles.unify_requirement, daemon.namespace_filter)),
        daemon.imposed,
    )
    return respelled.refusal(roles.unify_host(node)) is None


def near_misses(daemon: Daemon, node: NodeFacts) -> list[Toleration]:
    """The tolerations that have the key of a taint that keeps the DaemonSet off, with another value or effect."""
    keys = {taint.key for taint in untolerated(daemon.placement, node.lasting)}
    return [toleration for toleration in daemon.obj.placement.tolerations if toleration.key in keys]


def may_be_awaited(daemon: Daemon, node: NodeFacts) -> bool:
    """Whether the DaemonSet may be the network plugin that a node needs to become Ready."""
    return daemon.placement.host_network and not node.node.ready
