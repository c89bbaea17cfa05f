"""A chat message before any service's markup. All of its text is untrusted."""

from dataclasses import dataclass, field

from streamer.model.violations import Severity

ICONS = {"critical": "🔴", "warning": "🟠", "info": "🔵", None: "✅"}


@dataclass
class Message:
    severity: Severity | None  # None: all is well again
    title: str
    parts: list[tuple[str, str]]  # a label, and its text
    fix: str = ""
    footer: str = ""
    links: dict[str, str] = field(default_factory=dict)  # by title; from the configuration, so not untrusted
    incidents: list[str] = field(default_factory=list)  # whose news this is
    reply_to: str = ""
    replaces: str = ""
    thread: str = ""  # set by a sink that has threads, once the message is posted

    @property
    def id(self) -> str:
        return ",".join(self.incidents)[:200]

    @property
    def headline(self) -> str:
        return f"{ICONS[self.severity]} {self.title}"
