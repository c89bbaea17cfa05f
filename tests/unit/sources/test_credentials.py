"""Where kubectl would not send a credential, or not run a plugin, neither does Streamer."""

from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

from tests.integration.test_kubeconfig import config
from tests.lab.processes import free_port, refusal


def kubeconfig(write, server, user):
    contexts = {"a": {"cluster": "a", "user": "a"}}
    return write("kubeconfig", config("a", clusters={"a": {"server": server}}, users={"a": user}, contexts=contexts))


def test_no_token_goes_to_a_server_without_tls(write):
    offered = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            offered.append(self.headers.get("Authorization"))
            self.send_error(401)

    with closing((server := HTTPServer(("127.0.0.1", 0), Handler)).socket):
        Thread(target=server.serve_forever, daemon=True).start()
        refusal(
            "check", "--kubeconfig", kubeconfig(write, f"http://127.0.0.1:{server.server_port}", {"token": "s3cret"})
        )
        server.shutdown()
    assert set(offered) == {None}


def test_kuberc_can_forbid_a_plugin(write, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [str(tmp_path / "ran")]}
    path = kubeconfig(write, f"https://127.0.0.1:{free_port()}", {"exec": plugin | {"interactiveMode": "Never"}})
    kuberc = write("kuberc", {"kind": "Preference", "credentialPluginPolicy": "DenyAll"})
    assert "credentialPluginPolicy" in refusal("check", "--kubeconfig", path, env={"KUBERC": str(kuberc)})
    assert not (tmp_path / "ran").exists()
