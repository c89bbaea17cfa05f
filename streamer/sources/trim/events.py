"""Events, of which only those are kept that explain why a pod stalls or goes."""

import re
from sys import intern

from msgspec import Raw

from streamer.model import objects as model
from streamer.model.text import shorten
from streamer.model.times import millis
from streamer.sources.trim.parts import NULL, Identity, Part, RawResource, decode, identity_of

_REASONS = {
    *("FailedCreate", "FailedCreatePodSandBox", "FailedAttachVolume", "FailedMount", "NetworkNotReady"),
    *("NotTriggerScaleUp", "Preempted", *model.EVICTIONS),
}
_ABOUT = ("Pod", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")
_LONGEST = 1000
# A controller tries another random name each time. Without these parts, its repeats have one text.
_PREAMBLE = re.compile(
    r"(?:\(combined from similar events\): )?(?:Error creating: |create Pod \S+ in StatefulSet \S+ failed error: )?"
    r'(?:[pP]ods? "[^"]*" is (?:forbidden|invalid): )?'
)
_SANDBOX_ID = re.compile(r' "[0-9a-f]{64}"')


def refusal_text(message: str) -> str:
    """Returns the cluster's own words, without the name of the pod that was tried."""
    return shorten(_SANDBOX_ID.sub("", _PREAMBLE.sub("", message[: 4 * _LONGEST], count=1)), _LONGEST)


class _Reference(Part, frozen=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class _Source(Part, frozen=True):
    component: str | None = None


class _Series(Part, frozen=True):
    last_observed_time: str | None = None


class RawEvent(RawResource, frozen=True, tag="Event"):
    """An Event, unparsed until its reason is known to be one of ours, so that a damaged one is only skipped."""

    metadata: Identity = Identity()
    reason: Raw = NULL
    action: Raw = NULL
    message: Raw = NULL
    involved_object: Raw = NULL
    related: Raw = NULL
    source: Raw = NULL
    reporting_component: Raw = NULL
    last_timestamp: Raw = NULL
    series: Raw = NULL

    def trim(self) -> model.ClusterEvent:
        try:
            kept = self._kept()
        except ValueError:
            kept = None
        return kept or model.ClusterEvent(name=self.metadata.name, namespace=self.metadata.namespace or "default")

    def _kept(self) -> model.ClusterEvent | None:
        # The descheduler gives its strategy's name as the reason.
        reason = "Descheduled" if bytes(self.action) == b'"Descheduled"' else decode(self.reason, str, "reason")
        if reason not in _REASONS:
            return None
        about = decode(self.involved_object, _Reference, "involvedObject")
        if about.kind not in _ABOUT or not 0 < len(about.name) <= 253:
            return None
        related = decode(self.related, _Reference | None, "related")
        source = decode(self.source, _Source | None, "source") or _Source()
        reporter = decode(self.reporting_component, str | None, "reportingComponent") or source.component or ""
        return model.ClusterEvent(
            **identity_of(self.metadata),
            namespace=intern(self.metadata.namespace or "default"),
            about_kind=intern(about.kind),
            about=about.name,
            about_uid=about.uid[:64],
            reason=intern(reason),
            message=refusal_text(decode(self.message, str | None, "message") or ""),
            reporter=intern(reporter[:128]),
            related=model.path(related.kind, related.namespace, related.name)[:600] if related else "",
        )

    def last_heard(self) -> int:
        try:
            series = decode(self.series, _Series | None, "series") or _Series()
            stamp = series.last_observed_time or decode(self.last_timestamp, str | None, "lastTimestamp")
            return millis(stamp) if stamp else 0
        except ValueError:
            return 0
