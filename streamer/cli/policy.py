"""`policy`: write a first one, see the one in force, and turn it into admission policies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli import inputs, options, terminal
from streamer.model.errors import StreamerError

if TYPE_CHECKING:
    from streamer.model.settings import Settings

app = typer.Typer(
    help="Write, show and enforce a policy: pools, required DaemonSets and exceptions.", no_args_is_help=True
)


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

    name, snapshot, settings, now, _ = inputs.present(paths, None, config, kubeconfig, context, cluster)
    for reason in snapshot.unread:
        terminal.warn(reason)
    if "Pod" not in snapshot.kinds:
        terminal.warn("no Pod was read, so `allow` may leave out some that run in a pool")
    state = state_of(snapshot, replace(settings, pools=(), required_daemonsets=(), exceptions=()))
    typer.echo(policy_for(state, scan(name, all_rules(), state, snapshot, now).violations), nl=False)


def _in_force(config: Path | None, cluster: str | None) -> "Settings":
    """Reads the policy of one cluster from the file, and warns of what it drops or cannot match."""
    from streamer.config import load_config

    if config is None:
        raise StreamerError("Give --config the policy file. `streamer policy suggest` writes a first one.")
    loaded = load_config(config)
    if loaded.clusters and cluster is None:
        raise StreamerError(f"{config} has a `clusters` section, so its policy depends on the cluster. Give --cluster.")
    settings = loaded.judging(cluster or "default")
    for note in (*loaded.dropped(cluster or "default"), *settings.impossible_entries()):
        terminal.warn(note)
    return settings


@app.command()
def show(config: options.ConfigFile = None, cluster: options.Cluster = None) -> None:
    """Print the policy that is in force for one cluster, after every entry of `clusters` that matches it."""
    from streamer.analysis.policy_text import whole_policy

    typer.echo(whole_policy(_in_force(config, cluster)), nl=False)


@app.command()
def export(
    config: options.ConfigFile = None,
    cluster: options.Cluster = None,
    enforce: Annotated[bool, typer.Option("--enforce", help="Deny. Without it, they only warn and audit.")] = False,
) -> None:
    """Print ValidatingAdmissionPolicies that refuse what would break the pools and the masters."""
    from streamer.analysis.admission.manifests import manifests
    from streamer.clock import wall_clock

    settings = _in_force(config, cluster)
    if settings.house_rules:
        terminal.warn("This leaves the house rules out: Streamer reports what breaks them, and admission lets it pass.")
    typer.echo(manifests(settings, enforce, wall_clock()), nl=False)
