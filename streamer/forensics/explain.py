"""The story of one violation or one object, in order: before, the change, its author, what followed, what is left."""

from collections import Counter
from difflib import get_close_matches

from msgspec import Struct, field

from streamer.engine.changes import placement_lines
from streamer.forensics.chronicle import Case, Chronicle, Edit
from streamer.model.errors import StreamerError
from streamer.model.objects import KINDS, Namespace, Node, Object, Pod, Scheduler, Workload, path
from streamer.model.text import count, some
from streamer.model.times import duration, iso, millis
from streamer.model.violations import RANK, Cause, Severity, Violation
from streamer.placement.fit import refusal
from streamer.placement.taints import HARD, untolerated

_LINES = 6  # per section, to fit one screen
_SHORT = {"no": "Node", "po": "Pod", "ns": "Namespace", "ds": "DaemonSet", "deploy": "Deployment", "sts": "StatefulSet"}


class Story(Struct):
    target: str
    headline: str
    severity: Severity | None = None
    sections: dict[str, list[str]] = field(default_factory=dict)

    def add(self, title: str, lines: list[str], limit: int = _LINES) -> None:
        if lines:
            rest = [f"… and {len(lines) - limit:,} more"] if len(lines) > limit else []
            self.sections[title] = lines[:limit] + rest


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
            ]
    return []


def diff(edit: Edit) -> list[str]:
    before, after = state_lines(edit.old), state_lines(edit.new)
    return [f"- {line}" for line in before if line not in after] + [f"+ {line}" for line in after if line not in before]


def fix_lines(cases: list[Case]) -> list[str]:
    """The remedies of what is still open, each line once, without the repairs of a node that have since been made."""
    ended = (case.opened for case in cases if case.resolved and case.opened.subject.kind == "Node")
    done = {line for violation in ended for line in violation.remedy.splitlines()}
    lines = (line for case in cases if not case.resolved for line in case.opened.remedy.splitlines())
    return [line for line in dict.fromkeys(lines) if line not in done]


def _clock(moment: str) -> str:
    return moment[11:23]


def parse_target(target: str) -> tuple[str, str, str]:
    """Kind, namespace and name; or no kind, for a violation id."""
    kind, _, rest = target.partition("/")
    namespace, _, name = rest.rpartition("/")
    spellings = {form: known for known in KINDS for form in (known.lower(), f"{known.lower()}s")} | _SHORT
    return (spellings.get(kind.lower(), kind), namespace, name) if rest else ("", "", target)


def _unknown(chronicle: Chronicle, target: str) -> StreamerError:
    troubled = sorted({str(case.opened.subject) for case in chronicle.cases.values()})
    present = [path(kind, *name) for kind, store in chronicle.engine.state.objects.items() for name in store]
    word = target.rpartition("/")[2]
    near = [name for name in [*troubled, *present] if word and word in name.rpartition("/")[2]]
    near += get_close_matches(target, [*troubled, *chronicle.cases, *present[:5000]], 5)
    listing = "".join(f"\n  {name}" for name in list(dict.fromkeys(near or troubled))[:8])
    heading = " Near matches:" if near else " These have violations:" if troubled else ""
    return StreamerError(
        f"Nothing in the source is {target}. Give a violation id, or Kind/[namespace/]name.{heading}{listing}"
    )


def _why_there(chronicle: Chronicle, pod: Pod) -> list[str]:
    state = chronicle.engine.state
    if not pod.node:
        nodes = [state.nodes[pod.pinned]] if pod.pinned in state.nodes else list(state.nodes.values())
        reasons = Counter(refusal(pod.placement, node.node, node.node.taints) for node in nodes)
        lines = [
            f"{count(number, 'node')}: {why or 'its selector, affinity and tolerations allow it'}"
            for why, number in reasons.most_common()
        ]
        return lines + [f"The scheduler says: {pod.unschedulable}"] * bool(pod.unschedulable)
    landing = chronicle.landings.get(path("Pod", pod.namespace, pod.name))
    node = (landing and landing.node) or state.nodes.get(pod.node)
    if pod.mirror:
        return [f"It mirrors a static pod, which the kubelet of {pod.node} runs without asking the scheduler."]
    if landing and landing.preset:
        return [
            f"It was created with nodeName {pod.node}, so no scheduler was asked and NoSchedule taints did not apply."
        ]
    if node is None:
        return [f"It is bound to {pod.node}, which is not a known node."]
    hard = [taint for taint in node.node.taints if taint.effect in HARD]
    when = (
        f"It was bound to {pod.node} at {_clock(iso(landing.time))}"
        if landing
        else f"It was on {pod.node} when the log begins"
    )
    if blocking := untolerated(pod.placement, node.node.taints):
        return [
            f"{when}. It does not tolerate {some(map(str, blocking))}, but such a taint only stops new pods: it "
            "got in while that was absent."
        ]
    asks = (
        "its selector and affinity match"
        if pod.placement.selector or pod.placement.affinity
        else "it asks for no particular node"
    )
    taints = f"it tolerates {some(map(str, hard))}" if hard else f"{pod.node} had no taint to stop it"
    return [f"{when}: {asks}, and {taints}."]


def _author(cause: Cause, audited: bool) -> str:
    if cause.author:
        return cause.author if cause.actor else f"Not certain: {cause.author}."
    return (
        "Unknown: no audit event fits this change."
        if audited
        else "Unknown: only the API audit log can tell. Add --audit-log PATH."
    )


def _change(chronicle: Chronicle, story: Story, cause: Cause, audited: bool) -> Edit | None:
    edit = next((edit for edit in chronicle.edits if edit.causes[0].key == cause.key), None)
    if edit and edit.old:
        before = [
            line
            for line in state_lines(edit.old)
            if not line.startswith("label") or "node-role" in line or f"- {line}" in diff(edit)
        ]
        story.add("Before", [f"{cause.object} had {', '.join(before) or 'no placement constraints'}"])
    when = f"between {cause.earliest} and {cause.time}" if cause.earliest else cause.time
    story.add("Change", [f"{when}  {cause.summary}", *(diff(edit) if edit else [])], _LINES + 2)
    story.add("Author", [_author(cause, audited)])
    return edit


def _repair(chronicle: Chronicle, cause: Cause | None, edit: Edit | None, cases: list[Case]) -> list[str]:
    """The edit that put a guard back or undid the change, then the violations that have ended."""
    lines, undo = [], None
    if cause and edit:
        undone = {("+" if line[0] == "-" else "-") + line[1:] for line in diff(edit)}
        later = (
            e
            for e in chronicle.edits
            if e.causes[0].object == cause.object and e.causes[0].time >= cause.time and e is not edit
        )
        undo = next((e for e in later if undone.intersection(diff(e))), None)
    if cause and undo:
        fix = undo.causes[0]
        span = (
            ""
            if cause.earliest or fix.earliest
            else f", after a gap of {duration(millis(fix.time) - millis(cause.time))}"
        )
        lines.append(f"{_clock(fix.time)}  {undo.summary}{fix.author and ' by '}{fix.author}{span}")
    elif cause and edit and edit.old and any(not case.resolved for case in cases):
        lines.append(
            "The change had not been undone when the log ends, "
            f"{duration(chronicle.engine.now - millis(cause.time))} later."
        )
    ended = sorted((case.resolved for case in cases if case.resolved), key=lambda record: record.time)
    return lines + [
        f"{_clock(record.time)}  {record.rule} resolved ({record.reason}): {record.victim}" for record in ended
    ]


def _tell(chronicle: Chronicle, story: Story, main: Case, mine: list[Case], audited: bool) -> None:
    cause = main.opened.cause
    related = [
        case for case in chronicle.cases.values() if cause and case.opened.cause and case.opened.cause.key == cause.key
    ]
    if cause:  # what was over before this change did not follow from it
        mine = [case for case in mine if case is main or not case.resolved or case.resolved.time >= cause.time]
    cases = sorted({case.opened.id: case for case in related + mine}.values(), key=lambda case: case.opened.since)
    edit = None
    if cause:
        edit = _change(chronicle, story, cause, audited)
    else:
        story.add("Change", ["The log holds none that explains it."])
    # The target's own line is never among those left out.
    shown = (
        cases
        if main in cases[:_LINES]
        else [*cases[: _LINES - 1], main, *(c for c in cases[_LINES - 1 :] if c is not main)]
    )
    story.add("Followed", [f"{_clock(case.opened.since)}  {case.opened.rule}: {case.opened.victim}" for case in shown])
    story.add("Repair", _repair(chronicle, cause, edit, cases))
    left = [case.opened for case in cases if not case.resolved]
    story.add("Still wrong", [f"{violation.rule}: {violation.victim}" for violation in left] or ["Nothing."])
    story.add("Fix", fix_lines(cases), 2 * _LINES)
    start = min(cause.earliest or cause.time, main.opened.since) if cause else main.opened.since
    end = iso(chronicle.engine.now) if left else max(case.resolved.time for case in cases if case.resolved)
    story.add(
        "Blind",
        [
            f"{_clock(iso(period.start))} to {_clock(iso(period.end))}  {period.what}. "
            + (
                "This gap may hide part of the story."
                if period.lost
                else "No change was lost, but times in it are late."
            )
            for period in chronicle.blind_between(start, end)
        ],
    )


def _involved(chronicle: Chronicle, violation: Violation) -> list[str]:
    """The objects, besides its subject, that someone may ask about: the cause's, the node, and a pod's owners."""
    subject, namespace = violation.subject, violation.subject.namespace or ""
    involved = [str(violation.cause and violation.cause.object), path("Node", "", violation.node or "")]
    pod = chronicle.find(subject.kind, namespace, subject.name)
    if isinstance(pod, Pod) and pod.owner:
        involved += [
            path(kind, namespace, name) for kind, name in (pod.owner.workload, (pod.owner.kind, pod.owner.name))
        ]
    return involved


def explain(chronicle: Chronicle, target: str, audited: bool) -> Story:
    kind, namespace, name = parse_target(target)
    cases = list(chronicle.cases.values())
    if kind:
        wanted = path(kind, namespace, name)
        mine = [case for case in cases if str(case.opened.subject) == wanted]
        mine = mine or [case for case in cases if wanted in _involved(chronicle, case.opened)]
    else:
        mine = [
            case for case in cases if case.opened.id == name or (len(name) >= 6 and case.opened.id.startswith(name))
        ]
        if mine:
            subject = mine[0].opened.subject
            kind, namespace, name = subject.kind, subject.namespace or "", subject.name
    obj = chronicle.find(kind, namespace, name)
    if not mine and obj is None:
        raise _unknown(chronicle, target)
    story = Story(path(kind, namespace, name), "It has no violation in this source.")
    if isinstance(obj, Pod):
        story.add("Why there" if obj.node else "Why unbound", _why_there(chronicle, obj))
    if mine:
        main = max(mine, key=lambda case: (not case.resolved, RANK[case.opened.severity], case.opened.since))
        story.headline, story.severity = f"{main.opened.rule}: {main.opened.message}", main.opened.severity
        _tell(chronicle, story, main, mine, audited)
    else:
        edits = [edit for edit in chronicle.edits if str(edit.causes[0].object) == story.target]
        story.add("Now", state_lines(obj), 12)
        story.add(
            "Changes",
            [
                f"{e.causes[0].time}  {e.summary}{e.causes[0].author and ' by '}{e.causes[0].author}"
                for e in edits[::-1]
            ],
        )
        story.add(
            "Blind",
            [f"{iso(period.start)} to {iso(period.end)}  {period.what}" for period in chronicle.blind if period.lost],
        )
    return story
