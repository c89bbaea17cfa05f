"""The spec of a pod or of a template, and what it asks for beyond labels and taints."""

from collections.abc import Mapping
from functools import reduce

from msgspec import Raw, field

from streamer.model import objects as model
from streamer.model.quantities import Amounts, added, larger_of_each, whole_pod
from streamer.sources.trim.parts import NULL, Named, Part, RawAmounts, RawSelector, amounts_of, decode, selector_of
from streamer.sources.trim.placement import placement_of


class Resources(Part, frozen=True):
    requests: RawAmounts = None
    limits: RawAmounts = None

    def amounts(self) -> Amounts:
        """Returns the requests. One that is missing defaults to its limit."""
        return amounts_of((self.limits or {}) | (self.requests or {}))


class _Port(Part, frozen=True):
    container_port: int | None = None
    host_port: int | None = None
    protocol: str | None = None
    address: str | None = field(name="hostIP", default=None)


class Container(Part, frozen=True):
    name: Raw = NULL
    resources: Raw = NULL
    ports: Raw = NULL
    restart_policy: str | None = None


class _PodTerm(Part, frozen=True):
    topology_key: str = ""
    label_selector: RawSelector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: RawSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    mismatch_label_keys: tuple[str, ...] | None = None

    def trim(self) -> model.PodTerm:
        return model.PodTerm(
            self.topology_key,
            selector_of(self.label_selector),
            self.namespaces or (),
            selector_of(self.namespace_selector),
            self.match_label_keys or (),
            self.mismatch_label_keys or (),
        )


class _PodAffinity(Part, frozen=True):
    required_during_scheduling_ignored_during_execution: list[_PodTerm] | None = None


class _Spread(Part, frozen=True):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: RawSelector | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None
    match_label_keys: tuple[str, ...] | None = None

    def trim(self) -> model.Spread:
        return model.Spread(
            self.topology_key,
            self.max_skew,
            selector_of(self.label_selector),
            self.min_domains or 1,
            ignores_affinity=self.node_affinity_policy == "Ignore",
            honours_taints=self.node_taints_policy == "Honor",
            same=self.match_label_keys or (),
        )


class _Affinity(Part, frozen=True):
    node_affinity: Raw = NULL
    pod_affinity: Raw = NULL
    pod_anti_affinity: Raw = NULL


class _ClaimSource(Part, frozen=True):
    claim_name: str = ""


class _Volume(Part, frozen=True):
    persistent_volume_claim: _ClaimSource | None = None
    empty_dir: Part | None = None
    ephemeral: Part | None = None


_NO_AFFINITY = _Affinity()


class PodSpec(Part, frozen=True):
    """The fields of a spec that bear on placement. The larger ones stay unparsed until they are needed."""

    node_name: str | None = None
    node_selector: Raw = NULL
    affinity: _Affinity | None = None
    tolerations: Raw = NULL
    host_network: bool | None = None
    priority_class_name: str | None = None
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    volumes: list[_Volume] | None = None
    resources: Raw = NULL
    overhead: Raw = NULL
    topology_spread_constraints: Raw = NULL
    priority: int | None = None
    preemption_policy: str | None = None
    scheduling_gates: tuple[Named, ...] | None = None
    runtime_class_name: str | None = None
    scheduler_name: str | None = None
    resource_claims: tuple[Named, ...] | None = None
    workload_ref: Part | None = None
    scheduling_group: Part | None = None

    def placement(self, node_name: str) -> model.Placement:
        return placement_of(
            bytes(self.node_selector),
            self.node_affinity(),
            bytes(self.tolerations),
            self.host_network or False,
            self.priority_class_name or "",
            node_name,
        )

    def node_affinity(self) -> bytes:
        return bytes(self.affinity.node_affinity) if self.affinity else b"null"

    def claims(self) -> tuple[str, ...]:
        found: tuple[str, ...] = ()
        for volume in self.volumes or ():
            if volume.persistent_volume_claim:
                found += (volume.persistent_volume_claim.claim_name,)
        return found

    def stated_containers(self) -> tuple[model.Container, ...]:
        found = []
        for first, containers in ((True, self.init_containers), (False, self.containers)):
            for each in containers or ():
                stated = _stated(each.resources)
                init = first and each.restart_policy != "Always"
                found.append(model.Container(stated.amounts(), amounts_of(stated.limits), init))
        return tuple(found)

    def sorts_of_volume(self) -> tuple[bool, bool]:
        """Whether it has an emptyDir, and whether it has an ephemeral volume."""
        scratch = ephemeral = False
        for volume in self.volumes or ():
            if volume.empty_dir is not None:
                scratch = True
            elif volume.ephemeral is not None:
                ephemeral = True
        return scratch, ephemeral

    def demands(self) -> model.Demands:
        """Returns the demands, worked out once for all the pods whose specs have the same bytes in these places."""
        affinity = self.affinity or _NO_AFFINITY
        parts = [self.resources, self.overhead, self.topology_spread_constraints]
        parts += affinity.pod_affinity, affinity.pod_anti_affinity
        for container in self.containers or ():
            parts += container.resources, container.ports
        sidecars: tuple[bool, ...] = ()
        for container in self.init_containers or ():
            parts += container.resources, container.ports
            sidecars += (container.restart_policy == "Always",)
        key = (
            b",".join(parts),
            sidecars,
            self.host_network,
            self.priority,
            self.preemption_policy,
            self.scheduling_gates,
            self.runtime_class_name,
            self.scheduler_name,
            not self.resource_claims,
            self.sorts_of_volume(),
            self.workload_ref,
            self.scheduling_group,
        )
        found = _known_demands.get(key)
        if found is None:
            if len(_known_demands) >= _REMEMBERED:
                _known_demands.clear()
            found = _known_demands[key] = model.shared_demands(_demands(self))
        return found


_REMEMBERED = 8192
_known_demands: dict[object, model.Demands] = {}


def _stated(resources: Raw) -> Resources:
    return decode(resources, Resources | None, "resources") or Resources()


def _requested(resources: Raw) -> Amounts:
    return _stated(resources).amounts()


def _limits_of(spec: PodSpec) -> Amounts:
    return whole_pod((each.limits, each.init) for each in spec.stated_containers())


def requests_of(spec: PodSpec, instead: Mapping[str, Amounts] | None = None) -> Amounts:
    """Adds up a pod's requests as the scheduler does. `instead` has other amounts for some containers, by name."""

    def of(container: Container) -> Amounts:
        if instead and (name := decode(container.name, str | None, "name")) in instead:
            return instead[name]
        return _requested(container.resources)

    sidecars: Amounts = ()
    while_starting: Amounts = ()
    for container in spec.init_containers or ():
        running = added(sidecars, of(container))
        while_starting = larger_of_each(while_starting, running)
        if container.restart_policy == "Always":
            sidecars = running
    total = dict(larger_of_each(reduce(added, map(of, spec.containers or ()), sidecars), while_starting))
    if of_the_pod := decode(spec.resources, Resources | None, "resources"):
        total = dict(amounts_of(of_the_pod.limits)) | total | dict(amounts_of(of_the_pod.requests))
    overhead = amounts_of(decode(spec.overhead, RawAmounts, "overhead"))
    return tuple(pair for pair in added(tuple(total.items()), overhead) if pair[1])


def _ports(spec: PodSpec) -> tuple[model.Port, ...]:
    sidecars = [container for container in spec.init_containers or () if container.restart_policy == "Always"]
    found = set()
    for container in (*(spec.containers or ()), *sidecars):
        for port in decode(container.ports, list[_Port] | None, "ports") or ():
            if number := port.host_port or (port.container_port if spec.host_network else None):
                address = "" if port.address in (None, "0.0.0.0") else port.address
                found.add(model.Port(number, port.protocol or "TCP", address))
    return tuple(sorted(found))


def _pod_terms(raw: Raw, where: str) -> tuple[model.PodTerm, ...]:
    affinity = decode(raw, _PodAffinity | None, where)
    terms = affinity.required_during_scheduling_ignored_during_execution if affinity else None
    return tuple(term.trim() for term in terms or ())


def _demands(spec: PodSpec) -> model.Demands:
    affinity = spec.affinity or _NO_AFFINITY
    constraints = decode(spec.topology_spread_constraints, list[_Spread] | None, "topologySpreadConstraints") or ()
    scratch, ephemeral = spec.sorts_of_volume()
    # A template is searched for every field that is a reason for doubt. Pods are too many, and show only these.
    gang = {"workloadRef": spec.workload_ref, "schedulingGroup": spec.scheduling_group}
    unmodelled = [name for name, value in gang.items() if value is not None] + ["ephemeral"] * ephemeral
    return model.Demands(
        limits=_limits_of(spec),
        scratch=scratch,
        unmodelled=tuple(sorted(unmodelled)),
        requests=requests_of(spec),
        ports=_ports(spec),
        near=_pod_terms(affinity.pod_affinity, "podAffinity"),
        apart=_pod_terms(affinity.pod_anti_affinity, "podAntiAffinity"),
        spread=tuple(each.trim() for each in constraints if each.when_unsatisfiable == "DoNotSchedule"),
        priority=spec.priority or 0,
        never_preempts=spec.preemption_policy == "Never",
        gates=tuple(gate.name for gate in spec.scheduling_gates or ()),
        runtime_class=spec.runtime_class_name or "",
        scheduler="" if spec.scheduler_name == "default-scheduler" else spec.scheduler_name or "",
        devices=bool(spec.resource_claims),
    )
