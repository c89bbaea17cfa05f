"""A snapshot of a live cluster."""

from collections.abc import Callable

from streamer.clock import wall_clock
from streamer.model.kinds import KINDS, OPTIONAL_KINDS, REQUIRED_KINDS, RESOURCES, Kind
from streamer.model.objects import Object
from streamer.model.snapshot import Snapshot, Templates
from streamer.sources.kube.api import Connection
from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.server import ApiServer
from streamer.sources.trim import DECODERS
from streamer.sources.trim.workloads import RawCronJob, RawWorkload


async def _list(
    connection: Connection, kind: Kind, progress: Callable[[str], None], templates: Templates, tries: int = 3
) -> list[Object]:
    objects: list[Object] = []
    try:
        async for page in connection.pages(kind):
            for raw in map(DECODERS[kind].decode, page.items or ()):
                objects.append(obj := raw.trim())
                if isinstance(raw, RawWorkload | RawCronJob):
                    templates[obj.kind, obj.namespace, obj.name] = raw.template()
            progress(f"{RESOURCES[kind]} ({len(objects):,} so far)")
    except ApiError as error:
        if error.status != 410 or tries == 1:  # 410: the list took longer than the server keeps its pages
            raise
        return await _list(connection, kind, progress, templates, tries - 1)
    return objects


async def read_cluster(server: ApiServer, progress: Callable[[str], None]) -> Snapshot:
    """Lists every kind once. One that RBAC forbids is left unknown, but without the nodes that is an error."""
    snapshot = Snapshot()
    kind = KINDS[0]
    try:
        async with server.connect() as connection:
            for kind in KINDS:
                try:
                    served = await connection.served(kind)
                    for obj in await _list(connection, kind, progress, snapshot.whole_templates) if served else ():
                        snapshot.add(obj)
                    if served or kind in REQUIRED_KINDS:
                        snapshot.kinds.add(kind)
                except ApiError as error:
                    if kind in OPTIONAL_KINDS:
                        continue
                    if error.status != 403 or kind == "Node":
                        raise
                    snapshot.unread.append(f"RBAC forbids this account to list {RESOURCES[kind]}")
    except ApiError as error:
        raise server.explain(error, "list", str(RESOURCES[kind])) from None
    snapshot.taken = wall_clock() + server.skew.millis
    snapshot.context = server.context
    return snapshot
