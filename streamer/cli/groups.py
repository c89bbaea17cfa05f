"""The list of commands in `--help`, grouped by the job that they do."""

from typing import Any

from typer.core import TyperGroup

JOBS = {
    "Find out what is wrong now": ("demo", "check", "why", "coverage", "rules"),
    "Hear of it when it happens": ("run", "watch", "detect", "deliver", "status", "serve", "silence", "doctor"),
    "See how it came about": ("changes", "explain", "replay", "report", "export"),
    "Check a change first": ("whatif",),
    "Enforce isolation, and prove it": ("policy", "evidence"),
}


class ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])
