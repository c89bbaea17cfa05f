"""Where each kind lives in the API."""

from typing import NamedTuple

from streamer.model.objects import Kind


class Resource(NamedTuple):
    group: str
    plural: str

    @property
    def root(self) -> str:
        return f"/apis/{self.group}/v1" if self.group else "/api/v1"

    @property
    def path(self) -> str:
        return f"{self.root}/{self.plural}"

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


RESOURCES: dict[Kind, Resource] = {
    "Scheduler": Resource("config.openshift.io", "schedulers"),
    "Node": Resource("", "nodes"),
    "Namespace": Resource("", "namespaces"),
    "DaemonSet": Resource("apps", "daemonsets"),
    "Deployment": Resource("apps", "deployments"),
    "StatefulSet": Resource("apps", "statefulsets"),
    "Pod": Resource("", "pods"),
}
BY_PLURAL: dict[str, Kind] = {resource.plural: kind for kind, resource in RESOURCES.items()}


def kind_of(kind: str, api_version: str) -> Kind | None:
    """Other API groups have a Node or a Scheduler of their own."""
    group = api_version.rpartition("/")[0]
    for ours, resource in RESOURCES.items():
        if kind == ours and (
            not api_version or group == resource.group or (group, resource.group) == ("extensions", "apps")
        ):
            return ours
    return None
