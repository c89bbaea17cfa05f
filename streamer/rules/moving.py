"""The commands that take a pod off its node, without taking its service below its budget or its rollout strategy."""

import json
from urllib.parse import quote

from streamer.model.objects import Pod, Workload
from streamer.model.steps import Remedy
from streamer.model.text import clean
from streamer.rules import remedies
from streamer.rules.api import Cluster


def _restart_is_safe(cluster: Cluster, workload: Workload, pod: Pod) -> bool:
    """Whether a rolling restart would stay within the pod's budgets. It heeds only the rollout strategy."""
    strategy = workload.strategy
    if strategy is None or strategy.type != "RollingUpdate" or strategy.partition:
        return False
    _, down_at_once = strategy.limits(workload.replicas or 1)
    return all(down_at_once <= each.expected - each.desired for each in cluster.allowances(pod))


def evict(pod: Pod) -> Remedy:
    """Evicts one pod through the API, since kubectl has no command for it. A budget can refuse that."""
    name = clean(pod.name)
    body = json.dumps(
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}, separators=(",", ":")
    )
    address = f"/api/v1/namespaces/{quote(pod.namespace, safe='')}/pods/{quote(name, safe='')}/eviction"
    return remedies.kubectl("create", "--raw", address, "-f", "-", stdin=body)


def place_again(cluster: Cluster, pod: Pod) -> Remedy:
    """Returns the steps that make the scheduler place the pod's successor."""
    if pod.of_daemonset or pod.owner is None or not pod.node:
        return remedies.delete(pod)
    workload = cluster.workload_of(pod)
    if workload and _restart_is_safe(cluster, workload, pod):
        return remedies.kubectl("-n", pod.namespace, "rollout", "restart", f"{workload.kind.lower()}/{workload.name}")
    advice = "Evict one pod at a time, and wait until its successor is Ready. If a budget refuses, try again later."
    return remedies.steps(remedies.note(advice), evict(pod))


def move(cluster: Cluster, pod: Pod) -> Remedy:
    """As `place_again`, but gives a warning instead if no other node would take the pod."""
    return remedies.if_there_is_another_node(cluster, place_again(cluster, pod))
