"""`policy suggest`: a first policy, from the cluster as it is."""

import typer

from streamer.cli import inputs, options, terminal

app = typer.Typer(help="Write a policy: pools, required DaemonSets and exceptions.", no_args_is_help=True)


@app.command()
def suggest(
    paths: options.Paths = None,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
) -> None:
    """Print a commented policy: the pools, their guards, who runs there, and the agents that look required."""
    from msgspec.structs import replace

    from streamer.analysis.suggest import suggest as policy_for
    from streamer.engine.scan import scan, state_of
    from streamer.rules import all_rules

    name, snapshot, settings, now = inputs.present(paths, None, config, kubeconfig, context, cluster)
    for reason in snapshot.unread:
        terminal.warn(reason)
    if "Pod" not in snapshot.kinds:
        terminal.warn("no Pod was read, so `allow` may leave out some that run in a pool")
    state = state_of(snapshot, replace(settings, pools=(), required_daemonsets=(), exceptions=()))
    typer.echo(policy_for(state, scan(name, all_rules(), state, snapshot, now).violations), nl=False)
