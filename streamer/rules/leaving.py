"""Since when a node has been on its way out."""

from streamer.model.labels import int64
from streamer.model.objects import Node, Taint
from streamer.model.times import HOUR, SECOND
from streamer.rules.api import Cluster
from streamer.scheduling.taints import REMOVAL


def removal_marks(node: Node) -> list[Taint]:
    return [taint for taint in node.taints if taint.key in REMOVAL]


def is_being_removed(node: Node) -> bool:
    return bool(node.deleting_since or removal_marks(node))


def _marked_since(cluster: Cluster, node: Node, mark: Taint) -> int:
    """Returns when the node got this taint. The Cluster Autoscaler writes that, in seconds, as the taint's value."""
    stamp = node.tainted_since.get(mark.aspect) or (int64(mark.value[:10]) or 0) * SECOND
    return cluster.since(node, mark.aspect, stamp)


def has_overstayed(cluster: Cluster, node: Node) -> bool:
    """Whether a node was deleted, or marked for removal by an autoscaler, more than an hour ago."""
    moments = [_marked_since(cluster, node, mark) for mark in removal_marks(node)]
    if node.deleting_since:
        moments.append(cluster.stamped(node.deleting_since))
    return bool(moments) and cluster.passed(min(moments) + HOUR)
