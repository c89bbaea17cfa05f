"""Why a pod went, and who made it go.

A `Going` is what the watches show: the pod's condition, and the change that explains it. The audit log adds who sent
the request, which tells a direct delete from a controller's. `departure_of` puts the two together.
"""

from typing import Literal

from msgspec import Struct

from streamer.model.differences import Difference
from streamer.model.objects import Placement
from streamer.model.times import iso
from streamer.model.violations import Cause, Subject

How = Literal[
    "evicted", "deleted", "preempted", "tainted", "deselected", "node-deleted",
    "rollout", "scaled-down", "owner-deleted", "kubelet", "unknown",
]  # fmt: skip
OWN: tuple[How, ...] = ("rollout", "scaled-down", "owner-deleted", "deselected")  # its workload wanted it gone
_ACCOUNTS = "system:serviceaccount:kube-system:"
_COLLECTOR = f"{_ACCOUNTS}generic-garbage-collector"
# They delete and create pods only in answer to somebody else's change.
_CONTROLLERS = {
    *(f"{_ACCOUNTS}{name}-controller" for name in ("replicaset", "replication", "statefulset", "daemon-set", "job")),
    *(f"{_ACCOUNTS}{name}-controller" for name in ("namespace", "node", "taint-eviction")),
    *(_COLLECTOR, f"{_ACCOUNTS}pod-garbage-collector", "system:kube-controller-manager", "system:kube-scheduler"),
}
_WORDS: dict[How, str] = {
    "evicted": "was evicted",
    "deleted": "was deleted",
    "preempted": "was preempted",
    "tainted": "was evicted by a taint",
    "deselected": "went because its DaemonSet no longer wants the node",
    "node-deleted": "went with its node",
    "rollout": "was replaced in a rollout",
    "scaled-down": "went in a scale-down",
    "owner-deleted": "went with its owner",
    "kubelet": "was ended by its kubelet",
    "unknown": "was deleted, and the evidence does not say why",
}


class Going(Struct, frozen=True, gc=False, kw_only=True):
    """A bound pod that has been told to go, or was found gone."""

    pod: Subject
    node: str
    workload: tuple[str, str, str]
    time: int
    earliest: int | None = None  # set if it went while nobody watched
    listed: bool = False  # a list found that out
    after: int = 0  # it went no sooner than this
    stamp: int = 0  # the second in which the API server took the request, by its own clock
    created: int = 0
    was_ready: bool = False
    placement: Placement = Placement()
    revision: str = ""  # what tells its template from a later one
    condition: str = ""  # the reason of its DisruptionTarget, or of its failure
    says: str = ""  # the kubelet's words, or the evictor's
    how: How = "unknown"
    behind: Cause | None = None  # the change that explains it
    certain: bool = False  # `how` is clear even if the audit log is silent
    preemptor: str = ""
    in_service: bool = False  # its node was not being drained
    mended: bool = False  # its workload has been whole since

    @property
    def was_pushed_out(self) -> bool:
        """Whether it was evicted or preempted from a node that stays in service."""
        return self.in_service and self.how in ("evicted", "preempted")

    @property
    def still_matters(self) -> bool:
        """Whether a rule may yet speak of it: its workload has not recovered, or it may be one turn of a loop."""
        return not self.mended or self.was_pushed_out

    @property
    def request(self) -> Cause:
        """The same change as `told`, without its words."""
        earliest = None if self.earliest is None else iso(self.earliest)
        return Cause(time=iso(self.time), summary="", object=self.pod, verb="delete", earliest=earliest)

    @property
    def told(self) -> Cause:
        """The change at which it was told to go. The author of that is whoever sent the request."""
        return self.request.about([Difference("evicted" if self.how == "evicted" else "deleted")])

    @property
    def cause(self) -> Cause | None:
        """The change to blame in an alert. It is never a preemptor of another namespace, which is another team's."""
        if self.how in ("evicted", "unknown"):
            return self.told
        if self.how == "preempted" and self.behind and self.behind.object.namespace != self.pod.namespace:
            return None
        return self.behind

    @property
    def words(self) -> str:
        """Finishes a sentence about the pod, with nothing that the audit log or another namespace would tell."""
        if self.how == "unknown":
            return _WORDS["deleted"]
        detail = self.behind.summary if self.behind and self.how != "preempted" else self.says
        return f"{_WORDS[self.how]} ({detail})" if detail else _WORDS[self.how]


class Departure(Struct, frozen=True, kw_only=True):
    how: How
    summary: str  # finishes a sentence about the pod
    node: str
    actor: str | None = None
    candidates: tuple[str, ...] = ()
    via: str | None = None  # the controller that carried it out
    preemptor: str | None = None
    cause: Cause | None = None  # the change whose author the actor is


def _how(going: Going, request: Cause) -> How:
    """Decides how a pod went. A controller's deletion sets no condition, so only its author tells it from a user's."""
    if going.how not in (*OWN, "unknown"):
        return going.how
    senders = {request.actor} if request.actor else set(request.candidates)
    if not senders:
        return going.how if going.certain else "unknown"
    if senders.isdisjoint(_CONTROLLERS):
        return "deleted"
    if not senders <= _CONTROLLERS:
        return "unknown"
    return "owner-deleted" if going.how == "unknown" and senders == {_COLLECTOR} else going.how


def departure_of(going: Going, request: Cause, behind: Cause | None) -> Departure:
    """Says why a pod went, and who made it go.

    `request` is `going.told`, and `behind` is `going.behind`, each with its author if that is known.
    """
    how = _how(going, request)
    direct = how in ("evicted", "deleted")
    cause = request if direct else behind if how == going.how else None
    actor, candidates = (cause.actor, cause.candidates) if cause else (None, ())
    if how == "unknown":
        candidates = request.candidates
    elif actor in _CONTROLLERS and how in ("preempted", "owner-deleted"):
        actor = None  # it made the preemptor, or removed the owner, for somebody who is not known
    summary = _WORDS[how]
    if going.preemptor:
        summary += f" by {going.preemptor}"
    if cause and str(cause.object) == going.preemptor:
        summary += f", created at {cause.time}"
    elif cause and not direct:
        summary += f": {cause.summary} at {cause.time}"
    elif going.says:
        summary += f' ("{going.says}")'
    if actor or candidates:
        summary += f"{' ' if direct else ', '}{'by ' + actor if actor else 'possibly by ' + ' or '.join(candidates)}"
    return Departure(
        how=how,
        summary=summary,
        node=going.node,
        actor=actor,
        candidates=candidates,
        via=None if direct else request.actor,
        preemptor=going.preemptor or None,
        cause=cause,
    )
