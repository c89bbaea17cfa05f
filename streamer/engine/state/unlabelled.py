"""The nodes that have lost a declared pool's label, and the pods that keep them in that pool."""

from collections.abc import Collection, Iterable

from streamer.model.checkpoint import Tenants
from streamer.model.objects import Pod


class UnlabelledNodes:
    """Keeps a node in a declared pool until the pods that the pool allowed there have gone.

    Otherwise a node that lost its label and its guard together would take any pod, beside those that it must protect.
    The node may be deleted and register again meanwhile, so it is known by its name.
    """

    def __init__(self) -> None:
        self.tenants: Tenants = {}

    def pools_of(self, node: str) -> Collection[str]:
        return self.tenants.get(node, {}).keys()

    def left(self, node: str, pool: str, allowed: Iterable[Pod]) -> None:
        """Notes that a pool's selector has stopped matching a node, on which it had allowed these pods."""
        uids = {pod.uid for pod in allowed}
        if uids:
            self.tenants.setdefault(node, {})[pool] = uids

    def forget(self, node: str, pool: str) -> None:
        pools = self.tenants[node]
        del pools[pool]
        if not pools:
            del self.tenants[node]

    def pod_ended(self, pod: Pod) -> bool:
        """Takes a pod off its node's lists. Returns whether that lets the node leave a pool."""
        emptied = False
        for pool, uids in list(self.tenants.get(pod.node, {}).items()):
            uids.discard(pod.uid)
            if not uids:
                self.forget(pod.node, pool)
                emptied = True
        return emptied
