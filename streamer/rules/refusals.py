"""Who refused a workload's pods, by the API server's own words, and what to do about it."""

import re
from typing import NamedTuple

from streamer.model.steps import Remedy
from streamer.rules import remedies


class _Known(NamedTuple):
    """One way in which the API server refuses a pod. The pattern's group, if it has one, is `{name}` in the rest."""

    pattern: str
    who: str
    look: str  # the arguments of kubectl
    advice: str


_WEBHOOKS = "get validatingwebhookconfigurations,mutatingwebhookconfigurations"
_KNOWN = (
    _Known(
        r"exceeded quota: ([\w.-]+)",
        "The quota {namespace}/{name}",
        "-n {namespace} describe resourcequota {name}",
        "Raise the quota, or free some of it. A rollout needs room for its surge pods too.",
    ),
    _Known(
        r"failed quota: ([\w.-]+)",
        "The quota {namespace}/{name}",
        "-n {namespace} describe resourcequota {name}",
        "Give each container the requests and limits that the quota counts.",
    ),
    _Known(
        r'failed calling webhook "([\w.-]+)"',
        "The webhook {name}",
        _WEBHOOKS,
        "The webhook does not answer. Mend its service, and the controllers will try again by themselves.",
    ),
    _Known(
        r'admission webhook "([\w.-]+)"',
        "The webhook {name}",
        _WEBHOOKS,
        "Change the template as the webhook asks, or ask its owner for an exception.",
    ),
    _Known(
        r"ValidatingAdmissionPolicy '([\w.-]+)'",
        "The admission policy {name}",
        "describe validatingadmissionpolicy {name}",
        "Change the template as the policy asks, or ask its owner for an exception.",
    ),
    _Known(
        r"violates PodSecurity",
        "Pod Security in {namespace}",
        "get namespace {namespace} --show-labels",
        "Give the template the securityContext that the message asks for.",
    ),
    _Known(
        r"security context constraint",
        "A security context constraint in {namespace}",
        "-n {namespace} get rolebindings -o wide",
        "Take out what the message names or, if the pods need it, let their ServiceAccount use a constraint that "
        "allows it.",
    ),
    _Known(
        r"(?:maximum|minimum) \S+ usage per|limit to request ratio",
        "The LimitRange of {namespace}",
        "-n {namespace} describe limitrange",
        "Bring the requests and limits within the range.",
    ),
    _Known(
        r"no PriorityClass with name ([\w.-]+)",
        "The lack of PriorityClass {name}",
        "get priorityclasses",
        "Create that class, or name one that exists.",
    ),
    _Known(
        r'RuntimeClass "([\w.-]+)" not found',
        "The lack of RuntimeClass {name}",
        "get runtimeclasses",
        "Create that class, or name one that exists.",
    ),
    _Known(
        r'serviceaccount "([\w.-]+)" not found',
        "The lack of ServiceAccount {namespace}/{name}",
        "-n {namespace} get serviceaccounts",
        "Create that account, or name one that exists.",
    ),
)


class Refuser(NamedTuple):
    who: str  # empty if the words are of no known kind
    remedy: Remedy


def refuser_of(namespace: str, said: str) -> Refuser:
    for known in _KNOWN:
        if found := re.search(known.pattern, said):
            names = {"namespace": namespace, "name": found[1].strip("-") if found.groups() else ""}
            look = remedies.kubectl(*(word.format(**names) for word in known.look.split()))
            return Refuser(known.who.format(**names), remedies.steps(look, remedies.note(known.advice)))
    look = remedies.kubectl("-n", namespace, "get", "events", "--field-selector=reason=FailedCreate")
    return Refuser("", remedies.steps(look, remedies.note("Change whatever the refusal names.")))
