"""The story of one violation or one object, in order: before, the change, its author, what followed, what is left."""

from msgspec import Struct, field
from msgspec.structs import replace

from streamer.model.differences import settings_of
from streamer.model.incidents import Case, fix_lines
from streamer.model.kinds import WORKLOAD_KINDS
from streamer.model.objects import Object, Pod, path
from streamer.model.snapshot import Key
from streamer.model.text import count, first, some
from streamer.model.times import duration, iso, millis
from streamer.model.violations import RANK, Cause, Severity, Violation
from streamer.policy.inferred import ROLE
from streamer.query.changes.edits import Edit
from streamer.query.story import comings_and_goings
from streamer.query.story.targets import parse_target, unknown_target
from streamer.query.story.what_happened import Past
from streamer.query.story.why_there import why_there
from streamer.rules.stalls import stall_of

_LINES = 6  # per section, to fit one screen


class Story(Struct):
    target: str
    headline: str
    severity: Severity | None = None
    sections: dict[str, list[str]] = field(default_factory=dict)

    def add(self, title: str, lines: list[str], limit: int | None = _LINES) -> None:
        if lines:
            self.sections[title] = first(lines, limit)


def _author(cause: Cause, audited: bool) -> str:
    if cause.author:
        caller = "".join(
            f"{word}{text}" for word, text in ((", from ", cause.source_ip), (", with ", cause.user_agent)) if text
        )
        return cause.author + caller if cause.actor else f"Not certain: {cause.author}."
    return (
        "Unknown: no audit event fits this change."
        if audited
        else "Unknown: only the API audit log can tell. Add --audit-log PATH."
    )


def _line(cause: Cause) -> str:
    when = f"between {cause.earliest} and {cause.time}" if cause.earliest else cause.time
    return f"{when}  {cause.summary}{cause.author and ' by '}{cause.author}"


def _clock(moment: str, beside: str) -> str:
    """Shows a moment as a time of day, and with its date only if that differs from the date of `beside`."""
    return moment[11:23] if moment[:10] == beside[:10] else moment


def _change(past: Past, story: Story, cause: Cause, edit: Edit | None, told: list[Edit]) -> None:
    author = _author(cause, past.audited)
    if edit and edit.old:
        # An object's creation is no change that could be undone, whatever it was born with.
        edits = past.edits_of[str(cause.object)]
        earlier = [other for other in edits if other.cause.order < cause.order and other.old is not None]
        # A taint's return can shut a DaemonSet out, but whoever put it back is not where the story begins.
        if undone := next((other for other in reversed(earlier) if edit.undoes(other)), None):
            older = (other for other in earlier if other.cause.order < undone.cause.order)
            if not any(undone.undoes(other) for other in older):
                story.add("Earlier", [_line(undone.cause)])
                told.append(undone)
                author = f"{author.rstrip('.')}. This change only undid the earlier one."
        shown = [
            setting.text
            for setting in settings_of(edit.old)
            if setting.what != "label" or setting.key.startswith(ROLE) or setting in edit.removed
        ]
        story.add("Before", [f"{cause.object} had {', '.join(shown) or 'no placement constraints'}"])
    story.add("Change", [_line(replace(cause, actor=None, candidates=())), *(edit.diff if edit else [])], _LINES + 2)
    story.add("Author", [author])


def _repair(past: Past, edit: Edit | None, cases: list[Case], day: str, told: list[Edit]) -> list[str]:
    """The edit that undid the change, then the violations that have ended."""
    lines = []
    if edit and (undo := past.repair(edit)):
        cause = edit.cause
        fix = undo.cause
        timed = not (cause.earliest or fix.earliest)
        span = f", after a gap of {duration(millis(fix.time) - millis(cause.time))}" if timed else ""
        lines.append(f"{_clock(fix.time, day)}  {fix.summary}{fix.author and ' by '}{fix.author}{span}")
        told.append(undo)
    elif edit and edit.old and any(not case.resolved for case in cases):
        later = duration(past.end - millis(edit.cause.time))
        lines.append(f"The change had not been undone {later} later.")
    ended = sorted((case.resolved for case in cases if case.resolved), key=lambda record: record.time)
    return lines + [f"{_clock(end.time, day)}  {end.rule} resolved ({end.reason}): {end.victim}" for end in ended]


def _tell(past: Past, story: Story, main: Case, mine: list[Case], told: list[Edit]) -> None:
    cause = main.opened.cause
    incident = next(incident for incident in past.incidents if any(case is main for case in incident.cases))
    same = [case for case in past.cases.values() if cause and case.opened.cause and case.opened.cause.key == cause.key]
    # The target's other violations may have other causes, and are told apart.
    others = [case for case in mine if case is not main and not any(case is other for other in same)]
    cases = same or [main]
    day = cause.time if cause else main.opened.since
    edit = past.edit(cause) if cause else None
    if cause:
        _change(past, story, cause, edit, told)
        told += [edit] if edit else []
    else:
        story.add("Change", ["The log holds none that explains it."])
    # The target's own line is never among those left out.
    shown = sorted(cases, key=lambda case: case.opened.since)
    if main not in shown[:_LINES]:
        shown.insert(_LINES - 1, shown.pop(shown.index(main)))
    story.add("Followed", [f"{_clock(c.opened.since, day)}  {c.opened.rule}: {c.opened.victim}" for c in shown])
    story.add("Repair", _repair(past, edit, cases, day, told))
    if cause and (alike := [other for other in incident.causes if other.key != cause.key]):
        authors = some({other.author or "an unknown author" for other in alike})
        objects = some({other.object.name for other in alike})
        story.add("Same incident", [f"{count(len(alike), 'more change')} like it, to {objects}, by {authors}."])
    story.add("Also", [_aside(case) for case in sorted(others, key=lambda case: bool(case.resolved))])
    related = list({case.opened.id: case for case in (*cases, *others, *incident.cases)}.values())
    left = [case for case in related if not case.resolved]
    story.add("Still wrong", [f"{case.opened.rule}: {case.opened.victim}" for case in left] or ["Nothing."])
    story.add("Fix", fix_lines(related), None)
    start = millis(min(cause.earliest or cause.time, main.opened.since) if cause else main.opened.since)
    end = past.known_until if left else millis(max(case.resolved.time for case in related if case.resolved))
    _blind(past, story, start, end)


def _aside(case: Case) -> str:
    violation = case.opened
    end = f", until {case.resolved.time}" if case.resolved else ""
    return f"{violation.since}  {violation.rule}: {violation.victim}{end}. Cause: {violation.cause or 'unknown'}"


def _blind(past: Past, story: Story, start: int, end: int) -> None:
    lines = []
    for period in past.recording.covered.blind(start, end):
        hides = " This gap may hide part of the story." if period.lost else ""
        lines.append(f"{iso(period.start)} to {iso(period.end)}  {period.what}.{hides}")
    story.add("Blind", lines)


def _involved(past: Past, violation: Violation) -> list[str]:
    """The objects, besides its subject, that someone may ask about: the cause's, the node, and a pod's owners."""
    subject = violation.subject
    namespace = violation.subject.namespace or ""
    involved = [str(violation.cause and violation.cause.object), path("Node", "", violation.node or "")]
    pod = past.find(subject.kind, namespace, subject.name)
    if isinstance(pod, Pod) and pod.owner:
        involved += [
            path(kind, namespace, name) for kind, name in (pod.owner.workload, (pod.owner.kind, pod.owner.name))
        ]
    return involved


def _tell_outcome(past: Past, story: Story, key: Key) -> str:
    """Adds what became of a pod, or of a workload's pods. Returns that in one line, if anything did."""
    if key[0] == "Pod" and (found := past.life_of(*key[1:])):
        story.add("Replaced", [comings_and_goings.replaced(*found)])
        return comings_and_goings.went(found[1])
    if key[0] != "Pod" and (readiness := past.readiness.get(key)):
        story.add("Pods ready", comings_and_goings.steps_of(readiness, past.start), None)
        return comings_and_goings.shortage(readiness, past.start, past.end)
    return ""


def _stall(past: Past, obj: Object | None) -> list[str]:
    if obj is None:
        return []
    state = past.engine.state
    said = stall_of(state, obj, state.pods.of_workload((obj.kind, obj.namespace, obj.name)))[1]
    return [said] if said else []


def explain(past: Past, target: str) -> Story:
    kind, namespace, name = parse_target(target)
    cases = list(past.cases.values())
    if kind:
        wanted = path(kind, namespace, name)
        mine = [case for case in cases if str(case.opened.subject) == wanted]
        if not mine or kind in WORKLOAD_KINDS:  # what is wrong with its pods is wrong with a workload
            mine = [case for case in cases if wanted in (str(case.opened.subject), *_involved(past, case.opened))]
    else:
        mine = [
            case for case in cases if case.opened.id == name or (len(name) >= 6 and case.opened.id.startswith(name))
        ]
        if mine:
            subject = mine[0].opened.subject
            kind = subject.kind
            namespace = subject.namespace or ""
            name = subject.name
    obj = past.find(kind, namespace, name)
    if not mine and obj is None:
        raise unknown_target(past, target)
    story = Story(path(kind, namespace, name), f"It has no violation from {iso(past.start)} to {iso(past.end)}.")
    main = max(mine, key=lambda c: (not c.resolved, RANK[c.opened.severity], c.opened.since), default=None)
    if isinstance(obj, Pod):
        # A name can come back as another pod, and the story is that of the one at fault.
        landing = main and past.landings.get((story.target, main.opened.subject.uid))
        pod = landing.pod if landing else obj
        if main is None or str(main.opened.subject) != story.target or main.opened.subject.uid == pod.uid:
            story.add("Why there" if pod.node else "Why unbound", why_there(past, pod))
    outcome = _tell_outcome(past, story, (kind, namespace, name))
    told: list[Edit] = []
    if main:
        story.headline = f"{main.opened.rule}: {main.opened.message}"
        story.severity = main.opened.severity
        _tell(past, story, main, mine, told)
        story.add("Outcome", [outcome] if outcome else [])
    else:
        story.headline = outcome or story.headline
        if story.target not in past.gone or past.find(kind, namespace, name) is not past.gone[story.target]:
            story.add("Now", [*_stall(past, obj), *(setting.text for setting in settings_of(obj))], 12)
    untold = [edit for edit in past.edits_of.get(story.target, ()) if not any(edit is other for other in told)]
    recent = [_line(edit.cause) for edit in reversed(untold) if past.recording.period.holds(edit.cause.time)]
    story.add("Other changes" if main else "Changes", recent, 2 * _LINES)
    if not main:
        _blind(past, story, past.start, past.end)
    return story


def story_without_events(case: Case) -> Story:
    """What its own records tell, once retention has taken the rest, or where no event is behind it."""
    violation = case.opened
    end = case.resolved
    story = Story(str(violation.subject), f"{violation.rule}: {violation.message}", violation.severity)
    story.add("Change", [_line(violation.cause)] if violation.cause else [])
    story.add("Repair", [f"{end.time}  {end.rule} resolved ({end.reason}): {end.victim}"] if end else [])
    story.add("Fix", fix_lines([case]), None)
    return story
