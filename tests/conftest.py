import json
import os
import uuid
from contextlib import ExitStack

import msgspec
import pytest

from streamer.model.secrets import Secret
from streamer.sinks import make_sink
from streamer.sinks.settings import AnySink
from tests.lab import tools
from tests.lab.broker import shared_broker
from tests.lab.control_plane import ControlPlane
from tests.lab.processes import ForkedStreamer, Streamer


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except tools.Missing as missing:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture
def plane(shared_plane):
    """A real control plane with three guarded masters and two workers."""
    return shared_plane.reset()


@pytest.fixture(scope="session")
def broker(tmp_path_factory, worker_id):
    """One for all workers, whose processes all last until the end of the run."""
    folder = tmp_path_factory.getbasetemp()
    return shared_broker((folder if worker_id == "master" else folder.parent) / "broker")


@pytest.fixture
def prefix():
    """Keeps a test's topics and groups apart from the others' on the shared broker."""
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or JSON to a new file."""

    def to(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return to


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, cleanup):
    """Starts a long-running command."""

    def started(*arguments, **options):
        kind = Streamer if options else ForkedStreamer
        process = kind(tmp_path / f"{arguments[0]}-{uuid.uuid4().hex[:4]}", *arguments, **options)
        cleanup.callback(process.kill)
        return process.start()

    return started


@pytest.fixture
def kafka_flags(broker, prefix, write):
    config = write("kafka.yaml", {"log": {"kafka": {"prefix": prefix, "session_timeout_seconds": 4}}})
    return ["--log", broker.url, "--config", config]


@pytest.fixture(params=["sqlite", "kafka"])
def log_flags(request, tmp_path):
    """`--log LOCATION`, and any other flags that it needs, for each back end."""
    return request.getfixturevalue("kafka_flags") if request.param == "kafka" else ["--log", tmp_path / "log.db"]


@pytest.fixture
async def sink():
    made = []

    def make(type_, **settings):
        settings |= {"name": "s", "type": type_.split()[0]}
        made.append(make_sink(msgspec.convert(settings, AnySink, dec_hook=lambda _, text: Secret(text))))
        return made[-1]

    yield make
    for each in made:
        await each.close()
