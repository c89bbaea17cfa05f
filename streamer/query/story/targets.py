"""What a user may name on the command line: a violation id, or Kind/[namespace/]name."""

from difflib import get_close_matches
from pathlib import Path

from streamer.model.errors import StreamerError
from streamer.model.kinds import KINDS, RESOURCES, kind_named
from streamer.model.objects import path
from streamer.model.times import iso
from streamer.query.story.what_happened import Past


def parse_target(target: str, namespace: str | None = None) -> tuple[str, str, str]:
    """Returns the kind, namespace and name; or no kind, for a violation id.

    The kind may be spelled as for kubectl. `namespace` is for a target that names none, and needs one.
    """
    word, _, rest = target.partition("/")
    if not rest:
        return "", "", target
    own, _, name = rest.rpartition("/")
    kind = kind_named(word)
    if kind and RESOURCES[kind].namespaced and not own:
        own = namespace or "default"
    return kind or word, own, name


def is_target(argument: str) -> bool:
    """Tells Kind/[namespace/]name from the path of a file."""
    return parse_target(argument)[0] in KINDS and not Path(argument).exists()


def unknown_target(past: Past, target: str) -> StreamerError:
    troubled = sorted({str(case.opened.subject) for case in past.cases.values()})
    present = [path(kind, *name) for kind, store in past.engine.state.objects.items() for name in store]
    word = target.rpartition("/")[2]
    near = [name for name in [*troubled, *present] if word and word in name.rpartition("/")[2]]
    near += get_close_matches(target, [*troubled, *past.cases, *present[:5000]], 5)
    listing = "".join(f"\n  {name}" for name in list(dict.fromkeys(near or troubled))[:8])
    heading = " Near matches:" if near else " These have violations:" if troubled else ""
    return StreamerError(
        f"Nothing in the source ({iso(past.start)} to {iso(past.end)}) is {target}. Give a violation id, or "
        f"Kind/[namespace/]name.{heading}{listing}"
    )
