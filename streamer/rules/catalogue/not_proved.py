"""A change depends on something that was not read, or is not modelled.

Only `whatif` reports this. It found nothing wrong there, and cannot say that nothing is.

Severity: info.

Remedy: make sure of it yourself, or on a test cluster. If it was not read, add it to the dump or the account.
"""

from collections.abc import Iterator

from streamer.model.violations import Finding, Subject
from streamer.rules import remedies
from streamer.rules.api import Cluster
from streamer.rules.prospects import Harm, Prospect

_ADVICE = "Make sure of that yourself, or on a test cluster. If it was not read, add it to the dump or the account."


def forecast(cluster: Cluster, prospect: Prospect) -> Iterator[Harm]:
    for doubt in prospect.doubts:
        advice = remedies.note(_ADVICE)
        finding = Finding("info", "The change is not proved", f"It depends on {doubt}.", advice)
        yield Harm(Subject("Doubt", None, doubt[:250]), "", finding)
