"""On OpenShift, the DaemonSet controller skips the nodes that fail the node selector of its namespace."""

from streamer.model.labels import satisfies
from streamer.model.objects import Requirement
from streamer.scheduling.judge import Host, Judge, Refusal


class NamespaceSelectorUnmet(Refusal, frozen=True):
    by = "namespace"
    requirement: Requirement

    def __str__(self) -> str:
        return f"its namespace's node selector wants {self.requirement}"


def prepare(selector: tuple[Requirement, ...]) -> Judge | None:
    if not selector:
        return None

    def judge(host: Host) -> Refusal | None:
        for requirement in selector:
            if not satisfies(host.node.labels, requirement):
                return NamespaceSelectorUnmet(requirement)
        return None

    return judge
