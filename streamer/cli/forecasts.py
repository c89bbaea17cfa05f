"""What `whatif` has found, as text: the verdict, then what would be stuck and why, then what would mend it."""

from collections import Counter
from typing import TYPE_CHECKING

from streamer.cli import render
from streamer.cli.terminal import field, say, styled
from streamer.model.text import count, first, some

if TYPE_CHECKING:
    from streamer.analysis.whatif.forecasts import Eviction, Forecast, OneOfEach, UpgradeRun

_SHOWN = 20
_WORST_FIRST = ("unsafe", "tight", "not-proved", "safe")
_COLOURS = {"unsafe": "critical", "tight": "warning", "not-proved": "info", "safe": "resolved"}
_OPENINGS = {"unsafe": "Not safe", "tight": "Tight", "not-proved": "Not proved", "safe": "Safe"}


def _provisos(result: "Forecast") -> list[str]:
    """What a change that opens nothing still counts on."""
    found = []
    if result.stranded:
        found.append(f"{some(result.stranded, 3)} would wait until the node is deleted or marked out-of-service")
    if pods := sum(each.pods for each in result.new_nodes):
        found.append(f"{count(pods, 'pod')} would need a new node")
    if result.placeholders:
        found.append(f"{count(result.placeholders, 'pod')} of negative priority would have nowhere to go")
    if result.upgrade:
        found += result.upgrade.left_out
        if down := result.upgrade.down_meanwhile:
            found.append(f"{count(len(down), 'workload')} would be down meanwhile")
    if result.outages:
        found.append(f"{count(len(result.outages), 'workload')} would be down until replaced")
    return found


def _headline(result: "Forecast") -> str:
    found = [violation for violation in result.opened if violation.rule != "not-proved"]
    opens = f"It would open {render.tally(found) if found else 'no violation'}."
    provisos = "; and ".join(_provisos(result))
    if result.verdict == "unsafe":
        return f"Not safe. {opens} Also, {provisos}." if result.stranded else f"Not safe. {opens}"
    if result.verdict == "tight":
        return f"Tight: it gets through in some orders of events, and not in others. {opens}"
    if result.verdict == "not-proved":
        also = f" Also, {provisos}." if provisos else ""
        return f"Not proved: it depends on {'; and on '.join(first(result.doubts, 3))}.{also} {opens}"
    safe = "Safe as far as placement goes" if result.placement_only else "Safe"
    return f"{safe}, but {provisos}. {opens}" if provisos else f"{safe}. {opens}"


def _fate(eviction: "Eviction") -> str:
    delay = f" after {eviction.after_seconds} s" if eviction.after_seconds else ""
    verb = {"preempted": "is preempted on", "lost": "is lost with"}.get(eviction.reason, "leaves")
    if not eviction.returns:
        fate = "has nowhere to go" if eviction.workload else "is never made again"
    elif eviction.new_node:
        fate = f"needs a new node {eviction.new_node}"
    else:
        fate = f"fits on {eviction.to}" if eviction.to else "is made again"
    return ", ".join(
        [f"{eviction.namespace}/{eviction.name} {verb} {eviction.node}{delay}, and {fate}", *eviction.conditions]
    )


def _section(heading: str, lines: list[str], everything: bool) -> None:
    if lines:
        say(heading=styled(heading))
        field("", first(lines, None if everything else _SHOWN, "more (--all lists them)"), width=0)
        say()


def _progress(run: "UpgradeRun") -> str:
    if run.stops_at:
        return f"It would stop at step {run.steps:,}, in the drain of {some(run.stops_at, 3)}."
    return f"It would take {count(run.nodes, 'node')} through {count(run.steps, 'step')}."


def tell(result: "Forecast", everything: bool) -> None:
    say(heading=styled(_headline(result), _COLOURS[result.verdict]))
    if result.upgrade:
        say(_progress(result.upgrade))
    if result.flags:
        say(f"kubectl drain would need {' and '.join(result.flags)}.")
    say()
    render.problems(render.grouped(result.opened), everything=everything)
    if result.resolved:
        say(heading=styled(f"It would resolve {render.tally(result.resolved)}."))
        say()
        render.problems(render.grouped(result.resolved), fixes=False, everything=everything)
    down = [f"{each.workload} ({count(each.replicas, 'replica')})" for each in result.outages]
    _section("These would have no replica left until their replacements start:", down, everything)
    waiting = result.upgrade.down_meanwhile.items() if result.upgrade else ()
    _section("These would be down meanwhile:", [f"{name}, while {node} is out" for name, node in waiting], everything)
    new = [f"{each.workload}: {count(each.pods, 'pod')}, on a new node {each.node}" for each in result.new_nodes]
    _section("These count on an autoscaler:", new, everything)
    for change in result.coverage:
        say(heading=styled(f"DaemonSet {change.namespace}/{change.name}"))
        field("gains", [some(change.gained)])
        field("loses", render.folded(change.lost))
        say()
    worst_first = sorted(result.evictions, key=lambda each: (each.returns, not each.conditions, not each.new_node))
    if everything or not result.upgrade:
        _section(f"It would evict {count(len(result.evictions), 'pod')}.", list(map(_fate, worst_first)), everything)


def _summary(result: "Forecast") -> str:
    subjects = [
        f"{each.subject} ({each.rule})"
        for each in result.opened
        if each.rule != "not-proved" and (each.severity != "info" or result.verdict != "unsafe")
    ]
    subjects += result.doubts if result.verdict == "not-proved" else []
    return "; ".join(filter(None, [some(subjects, 3), *_provisos(result)]))


def table(label: str, trials: list["OneOfEach"], everything: bool) -> None:
    tried = [(trial.value or "", trial.nodes, trial.forecast) for trial in trials if trial.forecast]
    tried.sort(
        key=lambda each: (_WORST_FIRST.index(each[2].verdict), -len(each[2].opened), not _provisos(each[2]), each[0])
    )
    verdicts = Counter[str](result.verdict for _, _, result in tried)
    tally = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in _WORST_FIRST if verdicts[verdict])
    worst = tried[0][2].verdict
    opening = _OPENINGS[worst]
    say(heading=styled(f"{opening}. Of {count(len(tried), 'value')} of {label}: {tally}.", _COLOURS[worst]))
    say()
    width = max(len("VALUE"), *(len(value) for value, _, _ in tried))
    rows = [
        f"{value:<{width}}  {len(nodes):>5,}  {len(result.evictions):>6,}  {result.verdict:<10}  {_summary(result)}"
        for value, nodes, result in tried
    ]
    shown = first(
        rows, None if everything else max(_SHOWN, len(rows) - verdicts["safe"]), "more, all safe (--all lists them)"
    )
    field("", [f"{'VALUE':<{width}}  NODES  EVICTS  VERDICT     WHY", *shown], width=0, wrap=False)
    say()
    for trial in trials:
        if trial.value is None:
            say(f"Not tried, since they lack the label: {some(trial.nodes)}.")
            say()
    for value, _, result in tried[: None if everything else 3]:
        if result.opened:
            say(heading=styled(f"With {label}={value}:"))
            render.problems(render.grouped(result.opened), everything=everything)
