"""Settings that would leak a credential, or pass for a policy."""

import http.client
import re
from typing import get_args

import pytest

from streamer import __version__, config
from streamer.model.errors import StreamerError
from tests.lab.processes import free_port
from tests.lab.standins import TOKEN
from tests.lab.tools import ROOT
from tests.timeline import CAPTURE

REMOTE = "http://siem.example.test"


@pytest.fixture
def load(write):
    return lambda content: config.load_config(write("config.yaml", content), *get_args(config.Use))


@pytest.mark.parametrize("text", ["", "\n\r\n", "\ufeff", "---\n"])
def test_an_empty_configuration_is_refused(load, text):
    with pytest.raises(StreamerError, match="it is empty"):
        load(text)
    assert load(text + "# nothing yet\n") == load(text + "{}")


@pytest.mark.parametrize(
    "sink",
    [
        {"type": "splunk", "url": REMOTE, "token": TOKEN},
        {"type": "elasticsearch", "url": REMOTE, "username": "u", "password": TOKEN},
        {"type": "alertmanager", "urls": ["https://a.example.test", REMOTE], "token": TOKEN},
        {"type": "pagerduty", "url": REMOTE, "routing_key": TOKEN},
        {"type": "slack", "url": f"{REMOTE}/{TOKEN}"},
        {"type": "webhook", "url": f"http://user:{TOKEN}@siem.example.test"},
        {"type": "webhook", "url": "http://127.0.0.1:1", "token": TOKEN, "proxy": REMOTE},
    ],
)
def test_a_credential_goes_to_a_plain_address_only_if_that_is_meant(load, sink):
    with pytest.raises(StreamerError, match="unencrypted") as refused:
        load({"sinks": [sink | {"name": "s"}]})
    assert TOKEN not in str(refused.value)
    assert load({"sinks": [sink | {"name": "s", "allow_plain_http": True}]}).sinks


@pytest.mark.parametrize("keys", [{"web": {"token": "ab"}}, {"audit": {"webhook": {"listen": ":1", "token": "ab"}}}])
def test_a_short_token_is_refused(load, keys):
    with pytest.raises(StreamerError, match="at least 16"):
        load(keys)


def test_the_console_slows_guesses_and_forgets_a_cookie_at_sign_out(start, write):
    address = f"127.0.0.1:{free_port()}"
    serve = start("serve", CAPTURE, "--web", address, "--config", write("config.yaml", {"web": {"token": TOKEN}}))
    serve.wait_logged("serving")

    def ask(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(address)
        connection.request(method, path, body, headers | {"Content-Type": "application/x-www-form-urlencoded"})
        return connection.getresponse()

    kept, left = (ask("POST", "/login", f"token={TOKEN}").headers["Set-Cookie"].partition(";")[0] for _ in range(2))
    ask("POST", "/logout", Cookie=left)
    assert [ask("GET", "/", Cookie=cookie).status for cookie in (kept, left)] == [200, 401]
    statuses = [ask("GET", "/api/v1/clusters", Authorization=f"Bearer guess-{number}").status for number in range(60)]
    assert statuses[0] == 401 and statuses.count(429) > 20
    assert ask("GET", "/", Cookie=kept).status == 200
    assert "wrong token" in serve.logged() and "guess-" not in serve.logged()


def test_nothing_tells_a_user_to_install_a_package_by_name_or_gives_another_version():
    files = [*ROOT.glob("streamer/**/*.py"), *ROOT.glob("docs/*.md"), *ROOT.glob("docker/*"), ROOT / "README.md"]
    text = "".join(file.read_text() for file in files)
    assert not re.search(r"pip install '?(kube-)?streamer", text)
    assert set(re.findall(r"streamer:(\d+\.\d+\.\d+)", text)) == {__version__}
