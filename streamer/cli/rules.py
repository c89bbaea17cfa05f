"""`rules`: the catalogue."""

from typing import Annotated

import typer

from streamer.cli import options, terminal
from streamer.cli.options import Output
from streamer.cli.terminal import say, styled
from streamer.model.errors import StreamerError


def rules(
    rule: Annotated[str | None, typer.Argument(metavar="[RULE]", help="Show this rule's manual page.")] = None,
    config: options.ConfigFile = None,
    output: options.Format = Output.text,
) -> None:
    """The catalogue of rules."""
    from streamer.config import did_you_mean, load_config
    from streamer.model.settings import Settings
    from streamer.rules import all_rules, registry
    from streamer.rules.house import house_rules

    settings = load_config(config)
    own = house_rules(Settings(house_rules=settings.all_house_rules()))
    known = {**registry(), **own}
    if rule is not None and rule not in known:
        raise StreamerError(f"There is no rule {rule}{did_you_mean(rule, list(known))}. `streamer rules` lists them.")
    for entry in [known[rule]] if rule else (*all_rules().values(), *own.values()):
        enabled = settings.enabled(entry.name)
        if output is Output.jsonl:
            terminal.jsonl([{"rule": entry.name, "enabled": enabled, "summary": entry.summary, "manual": entry.manual}])
        elif rule:
            typer.echo(f"{styled(entry.name)}\n\n{entry.manual}")
        else:
            say(entry.summary if enabled else f"{entry.summary} (off)", styled(f"{entry.name:<33}"))
