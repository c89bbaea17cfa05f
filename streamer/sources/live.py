"""A snapshot of a live cluster."""

from collections.abc import Callable

from streamer.clock import wall_clock
from streamer.model.objects import KINDS
from streamer.model.snapshot import Snapshot
from streamer.sources.api import ApiError, ApiServer
from streamer.sources.resources import RESOURCES
from streamer.sources.trim import DECODERS


async def read_cluster(server: ApiServer, progress: Callable[[str], None]) -> Snapshot:
    """A kind that RBAC forbids is left unknown, unless it is the nodes: without them there is nothing to say."""
    snapshot, kind = Snapshot(), KINDS[0]
    try:
        async with server.connect() as connection:
            for kind in KINDS:
                try:
                    if await connection.served(kind):
                        async for page in connection.pages(kind):
                            progress(f"{RESOURCES[kind]} ({len(snapshot.objects):,} objects so far)")
                            for item in page.items or ():
                                snapshot.add(DECODERS[kind].decode(item).trim())
                    snapshot.kinds.add(kind)
                except ApiError as error:
                    if error.status != 403 or kind == "Node":
                        raise
                    snapshot.unread.append(f"RBAC forbids this account to list {RESOURCES[kind]}")
    except ApiError as error:
        raise server.explain(error, "list", str(RESOURCES[kind])) from None
    snapshot.taken = wall_clock() + server.skew.millis
    return snapshot
