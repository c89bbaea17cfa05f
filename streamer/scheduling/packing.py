"""How many more nodes some pods need."""

from collections import Counter
from collections.abc import Iterable

from streamer.model.objects import HOSTNAME, NO_DEMANDS, Demands, Pod
from streamer.scheduling.judge import Host


def _wants_a_node_alone(demands: Demands) -> bool:
    return bool(demands.ports) or any(term.key == HOSTNAME for term in demands.apart)


def nodes_needed(pods: Iterable[Pod], like: Host, agents: Iterable[Pod]) -> int:
    """Packs the pods, largest first, onto copies of a node. Each copy first gets the `agents`, its DaemonSets' pods."""
    empty = dict(like.node.allocatable)
    for agent in agents:
        for resource, amount in (("pods", 1), *(agent.demands or NO_DEMANDS).requests):
            if resource in empty:
                empty[resource] -= amount
    nodes: list[dict[str, int]] = []
    sorts = Counter(pod.demands or NO_DEMANDS for pod in pods)
    for demands in sorted(sorts, key=lambda each: each.requests, reverse=True):
        asked = [(resource, amount) for resource, amount in (("pods", 1), *demands.requests) if resource in empty]
        left = sorts[demands]
        position = 0
        while left:
            is_new = position == len(nodes)
            if is_new:
                nodes.append(dict(empty))
            free = nodes[position]
            limit = 1 if _wants_a_node_alone(demands) else left
            taken = max(min([limit, *(free[resource] // amount for resource, amount in asked)]), int(is_new))
            for resource, amount in asked:
                free[resource] -= amount * taken
            left -= taken
            position += 1
    return len(nodes)
