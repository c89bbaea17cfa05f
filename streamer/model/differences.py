"""What one write changed in an object, as typed facts; and the sentences that are made from them."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from streamer.model.labels import format_pairs
from streamer.model.objects import (
    NO_DEMANDS,
    LimitRange,
    Machine,
    MachineConfigPool,
    MachineSet,
    Namespace,
    Node,
    NodePool,
    Object,
    PersistentVolume,
    PersistentVolumeClaim,
    Placement,
    Pod,
    PodDisruptionBudget,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
    Scheduler,
    Taint,
    Workload,
    describe_selector,
)
from streamer.model.quantities import format_amount, format_amounts

# The history adds this aspect when a DaemonSet is edited while some node still accepted it.
TEMPLATE_IN_USE = "template-in-use"
_ASPECT_OF = {"appeared": "created", "marked-for-deletion": "deleted", "evicted": "deleted"}


class Difference(Struct, frozen=True, gc=False, omit_defaults=True):
    """One thing that a write changed. `old` is None for what it added, and `new` is None for what it removed.

    | `what`                                      | Of                  | `key`        | `old` and `new`          |
    |---------------------------------------------|---------------------|--------------|--------------------------|
    | `created`, `deleted`                        | any object          |              | a pod's nodeName         |
    | `appeared` (found by a list)                | a pod               |              |                          |
    | `ended`, `evicted`                          | a pod               |              |                          |
    | `bound`                                     | a pod               |              | its node                 |
    | `taint`                                     | a node              | `KEY:EFFECT` | the taint's value        |
    | `label`                                     | a node or namespace | the label    | its value                |
    | `cordon`, `ready`                           | a node              |              | `true` or `false`        |
    | `kubelet`                                   | a node              |              | its version              |
    | `update`                                    | a node              |              | its machine-config state |
    | `allocatable`                               | a node              | the resource | its amount               |
    | `replicas`, `strategy`                      | a workload          |              | the setting              |
    | `spec`                                      | any other kind      | the field    | its text                 |
    | `returned` (made again, with other labels)  | a node              |              | the labels lost or added |
    | `template`                                  | a workload          | the field    | its text                 |
    | `rollout` (any other change to a template)  | a workload          |              |                          |
    | `marked-for-deletion`                       | a few kinds         |              |                          |
    | `selector`                                  | a namespace         |              | its annotation           |
    | `mastersSchedulable`, `defaultNodeSelector` | the Scheduler       |              | the setting              |
    """

    what: str
    key: str = ""
    old: str | None = None
    new: str | None = None

    @property
    def is_one_of_many(self) -> bool:
        """Whether it is about a taint or a label, of which an object can have any number."""
        return self.what in ("taint", "label")

    @property
    def aspect(self) -> str:
        """The name under which the history keeps the latest such change, such as `cordon` or `label zone`."""
        if self.is_one_of_many:
            return f"{self.what} {self.key}"
        return _ASPECT_OF.get(self.what, self.what)

    def taint_with(self, value: str) -> Taint:
        key, _, effect = self.key.rpartition(":")
        return Taint(key, effect, value)


class Setting(NamedTuple):
    """One thing about an object that bears on placement, as it is at some moment."""

    what: str
    key: str
    text: str


def label_aspects(keys: Iterable[str]) -> list[str]:
    return [Difference("label", key).aspect for key in sorted(keys)]


def pool_aspect(aspect: str, pool: str) -> str:
    """Names the aspect of a node that says when it joined a pool (`role`), or became `dedicated` or `schedulable`."""
    return f"{aspect}:{pool}" if pool else aspect


def _flag(value: bool) -> str:
    return "true" if value else "false"


def _between(what: str, old: dict[str, str], new: dict[str, str], keys: Iterable[str]) -> list[Difference]:
    return [Difference(what, key, old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)]


def _labels(old: dict[str, str], new: dict[str, str]) -> list[Difference]:
    if old == new:
        return []
    return _between("label", old, new, sorted(old.keys() | new.keys()))


def _node(old: Node, new: Node) -> list[Difference]:
    before, after = ({f"{t.key}:{t.effect}": t.value for t in node.taints} for node in (old, new))
    found = _between("taint", before, after, before | after) + _labels(old.labels, new.labels)
    if old.cordoned != new.cordoned:
        found.append(Difference("cordon", new=_flag(new.cordoned)))
    if new.deleting_since and not old.deleting_since:
        found.append(Difference("marked-for-deletion"))
    if old.update != new.update:
        found.append(Difference("update", old=old.update or "Done", new=new.update or "Done"))
    if old.ready != new.ready:
        found.append(Difference("ready", new=_flag(new.ready)))
    if old.kubelet != new.kubelet:
        found.append(Difference("kubelet", old=old.kubelet, new=new.kubelet))
    if old.allocatable != new.allocatable:
        had, has = ({name: format_amount(name, amount) for name, amount in node.allocatable} for node in (old, new))
        found += _between("allocatable", had, has, had | has)
    return found


def _listed(things: Iterable[object]) -> str:
    return ", ".join(map(str, things))


def _those_set(fields: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in fields.items() if text}


def _template_fields(holder: Workload | Pod) -> dict[str, str]:
    """The fields that are set, by their names in a manifest."""
    demands = holder.demands or NO_DEMANDS
    fields = {
        "requests": format_amounts(demands.requests),
        "host ports": _listed(demands.ports),
        "pod affinity": _listed(demands.near),
        "pod anti-affinity": _listed(demands.apart),
        "topology spread": _listed(demands.spread),
        "runtimeClassName": demands.runtime_class,
        "schedulerName": demands.scheduler,
        "claims": _listed(holder.claims),
    }
    return _placement_fields(holder.placement) | _those_set(fields)


def _spec_fields(obj: Object | None) -> dict[str, str]:
    """The fields that are set on an object of an optional kind, other than a CronJob."""
    fields = {}
    match obj:
        case PodDisruptionBudget():
            fields = {
                "minAvailable": obj.min_available,
                "maxUnavailable": obj.max_unavailable,
                "selector": describe_selector(obj.selector),
                "unhealthyPodEvictionPolicy": "AlwaysAllow" if obj.lets_unready_go else "",
            }
        case RuntimeClass():
            fields = _placement_fields(obj.placement) | {"overhead": format_amounts(obj.overhead)}
        case NodePool():
            labels = format_pairs(tuple(sorted(obj.labels.items())))
            fields = {"taints": _listed(obj.taints), "labels": labels, "requirements": _listed(obj.requirements)}
        case PersistentVolume():
            fields = {"node affinity": " or ".join(map(str, obj.affinity or ())), "zones": _listed(obj.zones)}
        case Machine() | MachineSet():
            fields = {"taints": _listed(obj.taints), "labels": format_pairs(tuple(sorted(obj.labels.items())))}
        case MachineConfigPool():
            fields = {"paused": "true" if obj.paused else "", "maxUnavailable": obj.max_unavailable}
        case ResourceQuota():
            fields = {name: format_amount(name.partition(".")[2], amount) for name, amount in obj.hard}
        case LimitRange():
            stated = {
                "defaultRequest": obj.default_requests,
                "default": obj.default_limits,
                "min": obj.least,
                "max": obj.most,
            }
            fields = {name: format_amounts(amounts) for name, amounts in stated.items()}
        case PriorityClass():
            fields = {"value": str(obj.priority), "globalDefault": "true" if obj.default else ""}
        case PersistentVolumeClaim():
            fields = {"volumeName": obj.volume}
    return _those_set(fields)


def _placement_fields(placement: Placement) -> dict[str, str]:
    affinity = "" if placement.affinity is None else " or ".join(map(str, placement.affinity)) or "no node"
    tolerations = (f"{t}" if t.seconds is None else f"{t} for {t.seconds} s" for t in placement.tolerations)
    fields = {
        "nodeSelector": format_pairs(placement.selector),
        "node affinity": affinity,
        "tolerations": ", ".join(tolerations),
        "hostNetwork": "true" if placement.host_network else "",
        "priorityClassName": placement.priority_class,
        "nodeName": placement.node_name,
    }
    return _those_set(fields)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _workload(old: Workload, new: Workload) -> list[Difference]:
    before = _template_fields(old)
    after = _template_fields(new)
    found = _between("template", before, after, after | before)
    # A new API server can write the same template otherwise, but that raises no generation.
    if old.fingerprint and old.fingerprint != new.fingerprint and old.generation != new.generation and not found:
        found.append(Difference("rollout"))
    if old.replicas != new.replicas:
        found.append(Difference("replicas", old=_text(old.replicas), new=_text(new.replicas)))
    if old.strategy != new.strategy:
        found.append(Difference("strategy", old=_text(old.strategy), new=_text(new.strategy)))
    if new.terminating and not old.terminating:
        found.append(Difference("marked-for-deletion"))
    return found


def _pod(old: Pod, new: Pod) -> list[Difference]:
    found = []
    if new.node != old.node:
        found.append(Difference("bound", new=new.node))
    if new.finished and not old.finished:
        found.append(Difference("ended"))
    if new.terminating_since and not old.terminating_since:
        found.append(Difference("marked-for-deletion"))
    return found


def _namespace(old: Namespace, new: Namespace) -> list[Difference]:
    found = [] if old.labels is None or new.labels is None else _labels(old.labels, new.labels)
    if new.terminating and not old.terminating:
        found.append(Difference("marked-for-deletion"))
    annotations = [(old.openshift_selector, new.openshift_selector), (old.upstream_selector, new.upstream_selector)]
    return found + [Difference("selector", old=before, new=after) for before, after in annotations if before != after]


def _scheduler(old: Scheduler, new: Scheduler) -> list[Difference]:
    found = []
    if old.masters_schedulable != new.masters_schedulable:
        found.append(Difference("mastersSchedulable", new=_flag(new.masters_schedulable)))
    if old.default_selector != new.default_selector:
        found.append(Difference("defaultNodeSelector", "", old.default_selector or None, new.default_selector or None))
    return found


def differences_between(old: Object | None, new: Object | None, listed: bool = False) -> list[Difference]:
    """What changed from one version of an object to the next. `listed` says that a list found it afterwards."""
    match old, new:
        case None, Pod():
            return [Difference("appeared") if listed else Difference("created", new=new.node or None)]
        case None, _:
            return [Difference("created")]
        case _, None:
            return [Difference("deleted")]
        case Node(), Node():
            return _node(old, new)
        case Workload(), Workload():
            return _workload(old, new)
        case Pod(), Pod():
            return _pod(old, new)
        case Namespace(), Namespace():
            return _namespace(old, new)
        case Scheduler(), Scheduler():
            return _scheduler(old, new)
    before = _spec_fields(old)
    after = _spec_fields(new)
    return _between("spec", before, after, after | before)


def settings_of(obj: Object | None) -> list[Setting]:
    """Everything about an object that bears on placement, for showing how it was before and after a change."""
    found = []
    match obj:
        case Node():
            found += [Setting("taint", taint.key, f"taint {taint}") for taint in obj.taints]
            found += _label_settings(obj.labels)
            if obj.cordoned:
                found.append(Setting("cordon", "", "cordoned"))
        case Workload() | Pod():
            found += [Setting("template", name, f"{name}: {text}") for name, text in _template_fields(obj).items()]
            if isinstance(obj, Workload) and obj.replicas is not None:
                found.append(Setting("replicas", "", f"replicas: {obj.replicas}"))
        case Scheduler():
            found.append(Setting("mastersSchedulable", "", f"mastersSchedulable: {_flag(obj.masters_schedulable)}"))
            found.append(Setting("defaultNodeSelector", "", f'defaultNodeSelector: "{obj.default_selector}"'))
        case Namespace():
            selectors = (obj.upstream_selector, obj.openshift_selector)
            found += [Setting("selector", "", f'node selector: "{text}"') for text in selectors if text is not None]
            found += _label_settings(obj.labels or {})
        case _:
            found += [Setting("spec", name, f"{name}: {text}") for name, text in _spec_fields(obj).items()]
    return found


def _label_settings(labels: dict[str, str]) -> list[Setting]:
    return [Setting("label", key, f"label {key}={value}") for key, value in sorted(labels.items())]


def title(kind: str, namespace: str | None, name: str) -> str:
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def _set_to(value: str | None, quote: str = "") -> str:
    return "removed" if value is None else f"set to {quote}{value}{quote}"


def _sentence(kind: str, namespace: str | None, name: str, difference: Difference) -> str:
    key = difference.key
    old = difference.old
    new = difference.new
    whole = title(kind, namespace, name)
    match difference.what:
        case "created":
            return f"{whole} created with nodeName {new}" if new else f"{whole} created"
        case "appeared":
            return f"{whole} appeared while pods were not watched"
        case "deleted" | "ended" | "evicted":
            return f"{whole} {difference.what}"
        case "marked-for-deletion":
            return f"{whole} marked for deletion"
        case "rollout":
            return f"template of {whole} changed, in nothing that bears on placement"
        case "bound":
            return f"{whole} bound to {new}"
        case "returned":
            return f"{whole} came back without the label {old}" if old else f"{whole} came back with the label {new}"
        case "taint":
            steps = [(old, "removed from"), (new, "added to")]
            told = [f"taint {difference.taint_with(value)} {verb} {name}" for value, verb in steps if value is not None]
            return "; ".join(told)
        case "label":
            holder = f"namespace {name}" if kind == "Namespace" else name
            return f"label {key} removed from {holder}" if new is None else f"label {key}={new} set on {holder}"
        case "cordon":
            return f"{name} cordoned" if new == "true" else f"{name} uncordoned"
        case "ready":
            return f"{name} became Ready" if new == "true" else f"{name} stopped being Ready"
        case "update":
            return f"machine config of {name} is {new}"
        case "kubelet":
            return f"kubelet of {name} changed to {new}"
        case "allocatable":
            return f"allocatable {key} of {name} {_set_to(new)}"
        case "selector":
            return f"node selector of namespace {name} " + _set_to(new, quote='"')
        case "mastersSchedulable":
            return f"mastersSchedulable {_set_to(new)}"
        case "defaultNodeSelector":
            return "defaultNodeSelector " + _set_to(new, quote='"')
    return f"{key or difference.what} of {whole} {_set_to(new)}"


def summarize(kind: str, namespace: str | None, name: str, differences: Iterable[Difference]) -> str:
    """The differences in words. Nothing reads these back, so they may be reworded."""
    sentences = []
    for what, run in groupby(differences, key=lambda difference: difference.what):
        if what == "template":
            fields = "; ".join(f"{difference.key} {_set_to(difference.new)}" for difference in run)
            sentences.append(f"template of {title(kind, namespace, name)} changed: {fields}")
        else:
            sentences += [_sentence(kind, namespace, name, difference) for difference in run]
    return "; ".join(sentences)
