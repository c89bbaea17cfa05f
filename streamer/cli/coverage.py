"""`coverage`: each DaemonSet against each node."""

from streamer.cli import inputs, options, render, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import field, say, styled
from streamer.model.text import count, some


def coverage(
    paths: options.Paths = None,
    at: options.At = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    output: options.Format = Output.text,
) -> None:
    """Each DaemonSet against each node, with the reason for every exclusion."""
    from streamer.analysis.coverage import coverage as rows
    from streamer.engine.scan import state_of

    _, snapshot, settings, *_ = inputs.present(paths, at, config, kubeconfig, context, cluster, "DaemonSet")
    state = state_of(snapshot, settings)
    for reason in snapshot.unread:
        terminal.warn(reason)
    if (known := snapshot.namespaces.get("DaemonSet")) is not None:
        terminal.warn(f"only the DaemonSets of {some(known) or 'no namespace'} were read")
    for row in rows(state):
        if output is Output.jsonl:
            terminal.jsonl([row])
            continue
        share = f"{len(row.eligible):,} of {count(len(state.nodes), 'node')}"
        if row.ready is not None:
            share += f" eligible, {len(row.ready):,} ready"
        say("", f"{styled(f'{row.namespace}/{row.name}')}  {styled(share, None if row.eligible else 'warning')}")
        field("yes", [some(row.eligible, 4)])
        field(
            "pools", [", ".join(f"{name} {share.eligible:,} of {share.nodes:,}" for name, share in row.pools.items())]
        )
        if row.required_but_excluded:
            field("hole", [f"It is required on {some(row.required_but_excluded, 4)}."])
        field("no", render.folded(row.excluded))
        field("note", filter(None, [row.caveat]))
    if not state.objects["DaemonSet"] and output is Output.text:
        say("There are no DaemonSets in what was read.")
