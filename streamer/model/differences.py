"""Says in words what changed between two versions of an object, one aspect at a time.

Aspects: `created` and `deleted`; for a node `taint KEY:EFFECT`, `label KEY`, `cordon`, `ready` and `kubelet`; for a
workload `template`; for a pod `bound` and `ended`; for a namespace `selector` and `label KEY`; for the Scheduler
`mastersSchedulable` and `defaultNodeSelector`. The history adds three for each pool of a node, named by `pool_aspect`:
`role` (it joined), `dedicated` and `schedulable` (it turned so). A workload with a finalizer is `deleted` twice.
"""

from streamer.model.labels import format_pairs
from streamer.model.objects import Namespace, Node, Object, Placement, Pod, Scheduler, Workload

TEMPLATE_IN_USE = "template-in-use"  # also from the history: an edit of a DaemonSet that some node accepted until then


def pool_aspect(aspect: str, pool: str) -> str:
    return f"{aspect}:{pool}" if pool else aspect


def title(obj: Object) -> str:
    return f"{obj.kind} {obj.namespace}/{obj.name}" if obj.namespace else f"{obj.kind} {obj.name}"


def _labels(old: dict[str, str], new: dict[str, str], of: str) -> dict[str, str]:
    return {
        f"label {key}": f"label {key}={new[key]} set on {of}" if key in new else f"label {key} removed from {of}"
        for key in sorted({key for key, _ in old.items() ^ new.items()})
    }


def _also(changed: dict[str, str], aspect: str, summary: str) -> None:
    changed[aspect] = f"{changed[aspect]}; {summary}" if aspect in changed else summary


def _node(old: Node, new: Node) -> dict[str, str]:
    changed = {}
    for taint in old.taints:
        if taint not in new.taints:
            changed[taint.aspect] = f"taint {taint} removed from {new.name}"
    for taint in new.taints:
        if taint not in old.taints:
            _also(changed, taint.aspect, f"taint {taint} added to {new.name}")
    changed |= _labels(old.labels, new.labels, new.name)
    if old.cordoned != new.cordoned:
        changed["cordon"] = f"{new.name} {'cordoned' if new.cordoned else 'uncordoned'}"
    if old.ready != new.ready:
        changed["ready"] = f"{new.name} {'became' if new.ready else 'stopped being'} Ready"
    if old.kubelet != new.kubelet:
        changed["kubelet"] = f"kubelet of {new.name} changed to {new.kubelet}"
    return changed


def written_to(summary: str) -> set[str]:
    """Which writes can have made the change that this tells of: those to the `object`, or to a node's `status`."""
    parts = summary.split("; ")
    if any(part.startswith("kubelet of ") or part.endswith((" became Ready", " being Ready")) for part in parts):
        return {"status"}
    return {"object", "status"} if all(part.startswith("label ") for part in parts) else {"object"}


def placement_lines(placement: Placement) -> dict[str, str]:
    affinity = "" if placement.affinity is None else " or ".join(map(str, placement.affinity)) or "no node"
    return {
        "nodeSelector": format_pairs(placement.selector),
        "node affinity": affinity,
        "tolerations": ", ".join(
            f"{t}" if t.seconds is None else f"{t} for {t.seconds} s" for t in placement.tolerations
        ),
        "hostNetwork": "true" if placement.host_network else "",
        "priorityClassName": placement.priority_class,
        "nodeName": placement.node_name,
    }


def _template(old: Workload, new: Workload) -> str:
    before, after = placement_lines(old.placement), placement_lines(new.placement)
    return "; ".join(
        f"{name} set to {text}" if text else f"{name} removed" for name, text in after.items() if text != before[name]
    )


def _selector(text: str | None) -> str:
    return "removed" if text is None else f'set to "{text}"'


def describe(old: Object | None, new: Object | None, listed: bool = False) -> dict[str, str]:
    """Each aspect that changed, with a summary of the change. `listed`: it was found afterwards, by a list."""
    if new is None:
        return {"deleted": f"{title(old)} deleted"} if old else {}
    if old is None and listed and isinstance(new, Pod):
        return {"created": f"{title(new)} appeared while pods were not watched"}
    if old is None:
        preset = f" with nodeName {new.node}" if isinstance(new, Pod) and new.node else ""
        return {"created": f"{title(new)} created{preset}"}
    changed = {}
    match old, new:
        case Node(), Node():
            return _node(old, new)
        case Workload(), Workload():
            if old.placement != new.placement:
                changed["template"] = f"template of {title(new)} changed: {_template(old, new)}"
            if new.terminating and not old.terminating:
                changed["deleted"] = f"{title(new)} marked for deletion"
        case Pod(), Pod():
            if new.node != old.node:
                changed["bound"] = f"{title(new)} bound to {new.node}"
            if new.finished and not old.finished:
                changed["ended"] = f"{title(new)} ended"
        case Namespace(), Namespace():
            if old.labels is not None and new.labels is not None:
                changed |= _labels(old.labels, new.labels, f"namespace {new.name}")
            for before, after in (
                (old.openshift_selector, new.openshift_selector),
                (old.upstream_selector, new.upstream_selector),
            ):
                if before != after:
                    _also(changed, "selector", f"node selector of namespace {new.name} {_selector(after)}")
        case Scheduler(), Scheduler():
            if old.masters_schedulable != new.masters_schedulable:
                changed["mastersSchedulable"] = f"mastersSchedulable set to {str(new.masters_schedulable).lower()}"
            if old.default_selector != new.default_selector:
                changed["defaultNodeSelector"] = f"defaultNodeSelector {_selector(new.default_selector or None)}"
    return changed


def state_lines(obj: Object | None) -> list[str]:
    match obj:
        case Node():
            return [
                *(f"taint {t}" for t in obj.taints),
                *(f"label {k}={v}" for k, v in sorted(obj.labels.items())),
                *["cordoned"] * obj.cordoned,
            ]
        case Workload() | Pod():
            return [f"{name}: {text}" for name, text in placement_lines(obj.placement).items() if text]
        case Scheduler():
            return [
                f"mastersSchedulable: {str(obj.masters_schedulable).lower()}",
                f'defaultNodeSelector: "{obj.default_selector}"',
            ]
        case Namespace():
            return [
                f'node selector: "{text}"'
                for text in (obj.upstream_selector, obj.openshift_selector)
                if text is not None
            ] + [f"label {k}={v}" for k, v in sorted((obj.labels or {}).items())]
    return []
