"""Why a node that a DaemonSet is eligible for has no pod of it, and what to do."""

from streamer.model.violations import SHARED_FAULT, Finding, Severity
from streamer.rules import remedies
from streamer.rules.api import Cluster, Pair
from streamer.rules.questions import group_of
from streamer.rules.refusals import refuser_of
from streamer.rules.stalls import no_reason, refusal_of, why_it_waits
from streamer.scheduling.taints import HARD, untolerated


def missing_pod(cluster: Cluster, pair: Pair, severity: Severity, problem: str, opening: str) -> Finding:
    """Makes the finding. `opening` is the first sentence of its message."""
    daemonset = pair.daemon.obj
    node = pair.node.node
    pod = min(cluster.daemon_pods(daemonset, node.name), key=lambda pod: (pod.finished, pod.name), default=None)
    look = remedies.kubectl(
        "-n", daemonset.namespace, "describe", f"pod/{pod.name}" if pod else f"daemonset/{daemonset.name}"
    )
    advice = "The events at the end say what is in the way."
    in_the_way = untolerated(pair.daemon.placement, tuple(taint for taint in node.taints if taint.effect in HARD))
    if pod is None and in_the_way:
        why = f"The node has been leaving for more than an hour, and its taint {in_the_way[0]} keeps the pod off."
        advice = f"Let the node go, or make the DaemonSet tolerate {in_the_way[0]}."
    elif pod is None and (refusal := refusal_of(cluster, daemonset)):
        message = f'{opening} The API server refuses it: "{refusal}"'
        refuser = refuser_of(daemonset.namespace, refusal)
        if refuser.who:
            return Finding(severity, problem, message, refuser.remedy, (refuser.who,), SHARED_FAULT)
        return Finding(severity, problem, message, refuser.remedy, group_of(daemonset))
    elif pod is None:
        why = f"No pod was created for it. {no_reason(cluster, daemonset.namespace)}"
    elif pod.finished:
        said = f' The kubelet says {pod.failure}: "{pod.failure_says}"' if pod.failure else ""
        why = f"Its pod {pod.name} has ended and was not replaced.{said}"
    elif pod.terminating_since:
        message = f"{opening} It {why_it_waits(pod)}"
        return Finding(severity, problem, message, remedies.see_what_keeps(pod), group_of(daemonset))
    elif pod.unschedulable:
        why = f'Its pod {pod.name} is Pending. The scheduler says: "{pod.unschedulable}"'
        advice += " Free it on the node, or ask for less."
    else:
        why = f"Its pod {pod.name} is Pending. No scheduler gave a reason."
    return Finding(
        severity, problem, f"{opening} {why}", remedies.steps(look, remedies.note(advice)), group_of(daemonset)
    )
