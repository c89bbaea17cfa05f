"""Why a pod is on its node, or on none."""

from streamer.model.objects import Pod, path
from streamer.model.text import some
from streamer.model.times import iso
from streamer.query.story.what_happened import Past
from streamer.scheduling.pod_request import request_of
from streamer.scheduling.taints import HARD, untolerated


def why_there(past: Past, pod: Pod) -> list[str]:
    state = past.engine.state
    if not pod.node:
        lines = [f"It {state.explain(pod, request_of(pod, state)).conclusion}"]
        if pod.unschedulable:
            lines.append(f"The scheduler says: {pod.unschedulable}")
        return lines
    landing = past.landings.get((path("Pod", pod.namespace, pod.name), pod.uid))
    node = (landing and landing.node) or state.nodes.get(pod.node)
    if pod.mirror:
        return [f"It mirrors a static pod, which the kubelet of {pod.node} runs without asking the scheduler."]
    if landing and landing.preset:
        return [
            f"It was created with nodeName {pod.node}, so no scheduler was asked and NoSchedule taints did not apply."
        ]
    if node is None:
        return [f"It is bound to {pod.node}, which is not a known node."]
    hard = [taint for taint in node.node.taints if taint.effect in HARD]
    seen = landing is not None and not landing.when.listed
    when = f"It was on {pod.node} before any of this was seen"
    if landing:
        how = f"was bound to {pod.node} at" if seen else f"was found on {pod.node}, after a gap, at"
        when = f"It {how} {iso(landing.when.time)}"
    blocking = untolerated(pod.placement, node.node.taints)
    if evicting := [taint for taint in blocking if taint.effect == "NoExecute"]:
        return [f"{when}. It does not tolerate {some(map(str, evicting))}, which evicts it."]
    if blocking:
        way = "it got in while that was absent" + ("" if seen else ", or by nodeName")
        return [
            f"{when}. It does not tolerate {some(map(str, blocking))}, but such a taint only stops new pods: {way}."
        ]
    asks = (
        "its selector and affinity match"
        if pod.placement.selector or pod.placement.affinity
        else "it asks for no particular node"
    )
    taints = f"it tolerates {some(map(str, hard))}" if hard else f"{pod.node} had no taint to stop it"
    return [f"{when}: {asks}, and {taints}."]
