"""`doctor`: checks an installation."""

from typing import Annotated

import typer

from streamer.cli import options, terminal
from streamer.cli.options import DEFAULT_LOG, Output
from streamer.cli.roles import running_config
from streamer.cli.terminal import say, styled


def doctor(
    send_test: Annotated[bool, typer.Option("--send-test", help="Send a test record to every sink.")] = False,
    log: options.LogLocation = DEFAULT_LOG,
    config: options.ConfigFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    cluster: options.Cluster = None,
    audit_log: options.AuditLogs = None,
    output: options.Format = Output.text,
) -> None:
    """Check RBAC, the policy, the log, the clock, the audit input and the sinks."""
    from streamer.runtime.doctor import examine
    from streamer.runtime.roles import Where

    async def work() -> int:
        status = 0
        async for found in examine(
            Where(log, cluster, kubeconfig, context),
            running_config(config, audit_log, "watching", "sending"),
            send_test,
        ):
            status = max(status, {"found": 1, "failed": 2}.get(found.result, 0))
            if output is Output.jsonl:
                terminal.jsonl([found])
            else:
                colour = {"ok": "resolved", "note": "info", "found": "warning", "failed": "critical"}[found.result]
                say(f"{found.check}: {found.detail}", styled(f"{found.result:<8}", colour))
        return status

    terminal.start_logging(output is Output.jsonl)
    raise typer.Exit(terminal.run(work()))
