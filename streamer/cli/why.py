"""`why`: why a pod has no node, or where one could go."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import field, say, styled
from streamer.model.text import count, first, some

if TYPE_CHECKING:
    from streamer.analysis.why import Why
    from streamer.query.story.what_happened import Past

_ROWS_SHOWN = 12


def why(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]... [TARGET]",
            help="Dumps or one SOURCE (default: the live cluster), and a pod or a workload, as Pod/shop/web-1 or "
            "deploy/web (default: every pod that has no node yet).",
        ),
    ] = None,
    namespace: options.Namespace = None,
    at: options.At = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
    everything: Annotated[bool, typer.Option("--all", help="In text, show every pod and every objection.")] = False,
) -> None:
    """Why a pod has no node, or where a new one could go: every node's objections, and the nearest miss."""
    from streamer.analysis import checked
    from streamer.analysis import why as analysis
    from streamer.engine.scan import state_of
    from streamer.query.story.targets import is_target, parse_target

    paths = list(arguments or ())
    target = parse_target(paths.pop(), namespace) if paths and is_target(paths[-1]) else None
    _, snapshot, settings, *_ = inputs.present(paths, at, config, kubeconfig, context, cluster, "Pod")
    state = state_of(snapshot, settings)
    gone = target and target[0] == "Pod" and snapshot.memory is not None and state.get("Pod", *target[1:]) is None
    if (
        target
        and gone
        and _tell_where_it_went(inputs.Source(paths[0] if paths else None, config, cluster, None, at), target, output)
    ):
        return
    answers = analysis.why(state, target) if target else analysis.waiting_pods(state, namespace)
    if output is Output.jsonl:
        terminal.jsonl(each.answer() for each in answers)
    elif not tell(answers, everything):
        where = f" in {namespace}" if namespace else ""
        say(f"None of the {count(len(state.objects['Pod']), 'pod')} that were read waits for a node{where}.")
    for line in checked.unknown_to_the_filters(snapshot):
        terminal.warn(line)


def _tell_where_it_went(source: inputs.Source, pod: tuple[str, str, str], output: Output) -> bool:
    """Returns False if the source does not show that pod going."""
    from streamer.query.story.comings_and_goings import went

    async def read() -> "Past":
        async with source.one() as recorded:
            return await source.past(recorded, None, pod[2])

    if found := terminal.run(read()).life_of(*pod[1:]):
        line = f"{went(found[1])} `streamer explain {'/'.join(pod)}` has its story."
        say(line) if output is Output.text else terminal.warn(line)
    return found is not None


def tell(answers: Iterable["Why"], everything: bool) -> bool:
    """Prints the answers, and returns whether there was any. Pods of one owner with the same answer are told once."""
    alike: dict[object, list[Why]] = {}
    for number, each in enumerate(answers):
        same = (each.pod.namespace, each.pod.owner, *each.explanation.refused.items())
        alike.setdefault(number if everything or not each.pod.owner else same, []).append(each)
    for answer, *others in alike.values():
        if answer.stalled:
            say(heading=styled(answer.stalled))
        if answer.headline:
            say(heading=styled(answer.headline))
        width = max((len(nodes) for nodes, _ in answer.rows), default=0)
        rows = [f"{nodes:<{width}}   {reason}" for nodes, reason in answer.rows]
        field("", first(rows, None if everything else _ROWS_SHOWN, "more (--all lists them)"), width=0, wrap=False)
        if answer.closing:
            say(answer.closing)
        if others:
            say(f"The same holds for {some((each.pod.name for each in others), 3)}.")
        say()
    return bool(alike)
