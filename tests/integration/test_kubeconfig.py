"""For each kubeconfig, Streamer must be who kubectl is, where kubectl is. The real API server says who that is."""

import base64
import json
import os
import ssl
import subprocess
import sys
import time
from urllib.parse import parse_qs

import trustme
import yaml
from multidict import CIMultiDict

from streamer.sources.kube.errors import ApiError
from streamer.sources.kube.server import ApiServer
from tests.lab import standins
from tests.lab.control_plane import token_of
from tests.lab.processes import free_port, refusal

REVIEW = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
PLUGIN = f"""#!{sys.executable}
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
cluster = info["spec"].get("cluster", {{}})
user = cluster["config"]["user"] if cluster and cluster["server"] and cluster["certificate-authority-data"] else None
status = json.load(open(sys.argv[1])) if sys.argv[1:] else {{"token": "token-of-" + (user or os.environ["WHO"])}}
print(json.dumps({{"apiVersion": info["apiVersion"], "kind": "ExecCredential", "status": status}}))
"""


def config(current=None, **sections):
    """`contexts={"a": {…}}`, and so on."""
    named = {key: [{"name": name, key[:-1]: entry} for name, entry in part.items()] for key, part in sections.items()}
    return {"apiVersion": "v1", "kind": "Config"} | ({"current-context": current} if current else {}) | named


def plugin(**more):
    fixed = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./bin/plugin", "interactiveMode": "Never"}
    return {"exec": fixed | {"env": [{"name": "WHO", "value": "on-call"}]} | more}


def table(plane, folder):
    """Each case is the files of KUBECONFIG, in order, and who must come of them. None: both must fail."""
    here = {"server": f"https://127.0.0.1:{plane.port}", "certificate-authority": str(plane.folder / "ca.pem")}
    elsewhere = here | {"server": f"https://127.0.0.1:{free_port()}"}

    def whole(user, name="a", cluster=here):
        user = {"token": token_of(user)} if isinstance(user, str) else user
        return config(
            name, clusters={name: cluster}, users={name: user}, contexts={name: {"cluster": name, "user": name}}
        )

    def data(name):
        return base64.b64encode((folder / name).read_bytes()).decode()

    files = {"client-certificate": "cert.pem", "client-key": "key.pem"}
    admin, extra = {"token": token_of("admin")}, {"example.test/reason": ["a", "b"]}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"user": "node-tuner"}}
    return {
        "the first current-context wins": ([whole("on-call"), whole("admin", "b", elsewhere)], "on-call"),
        "the first entry of a name wins": ([whole("on-call"), whole("admin", "a", elsewhere)], "on-call"),
        "entries are not merged": ([whole("on-call"), whole(admin | {"as": "other"})], "on-call"),
        "a later file supplies the rest": ([config("b"), whole("admin"), whole("on-call", "b")], "on-call"),
        "only a later file sets a context": ([config(), whole("on-call")], "on-call"),
        "empty and missing files": (["", None, "# nothing\n", whole("on-call")], "on-call"),
        "null sections": ([config() | {"users": None, "clusters": None}, whole("on-call")], "on-call"),
        "CRLF and a BOM": (["\ufeff" + yaml.safe_dump(whole("on-call")).replace("\n", "\r\n")], "on-call"),
        "a broken file": (["{a: [", whole("on-call")], None),
        "an unknown context": ([whole("on-call") | {"current-context": "gone"}], None),
        "relative paths": (
            [whole({"tokenFile": "token"}, cluster=here | {"certificate-authority": "ca.pem"})],
            "reader",
        ),
        "a token file beside a token": ([whole(admin | {"tokenFile": "token"})], "reader"),
        "no scheme": ([whole("on-call", cluster=here | {"server": f"127.0.0.1:{plane.port}"})], None),
        "certificate files": ([whole(files)], "by-certificate"),
        "certificate data": ([whole({f"{key}-data": data(name) for key, name in files.items()})], "by-certificate"),
        "another server name": ([whole("on-call", cluster=here | {"tls-server-name": "other.example.test"})], None),
        "an unknown authority": ([whole("on-call", cluster={"server": here["server"]})], None),
        "no verification": (
            [whole("admin", cluster={"server": here["server"], "insecure-skip-tls-verify": True})],
            "admin",
        ),
        "as": ([whole(admin | {"as": "x", "as-uid": "7", "as-groups": ["g", "h"], "as-user-extra": extra})], "x"),
        "groups without as": ([whole(admin | {"as-groups": ["g"]})], None),
        "a relative plugin": ([whole(plugin())], "on-call"),
        "a plugin's certificate": ([whole(plugin(args=[str(folder / "status.json")]))], "by-certificate"),
        "cluster info": (
            [whole(plugin(provideClusterInfo=True), cluster=here | {"extensions": [extension]})],
            "node-tuner",
        ),
        "a token beside a plugin": ([whole(admin | plugin())], "admin"),
        "a plugin that needs a terminal": ([whole(plugin(interactiveMode="Always"))], None),
        "a missing plugin": ([whole(plugin(command="./absent"))], None),
    }


async def who_streamer_is():
    try:
        async with ApiServer().connect() as connection:
            sent = connection.credentials
            url = f"{sent.server}/apis/authentication.k8s.io/v1/selfsubjectreviews"
            headers = CIMultiDict(sent.headers)
            reply = await connection._client.request("POST", url, headers=headers, body=REVIEW)
            return json.loads(reply.data)["status"]["userInfo"]
    except (ApiError, OSError):
        return None


async def test_the_same_cluster_and_user_as_kubectl(plane, write, tmp_path, monkeypatch):
    leaf = plane.authority.issue_cert("client.example.test", common_name="by-certificate")
    pair = {"clientCertificateData": leaf.cert_chain_pems[0], "clientKeyData": leaf.private_key_pem}
    write("kube/status.json", {key: pem.bytes().decode() for key, pem in pair.items()})
    write("kube/cert.pem", leaf.cert_chain_pems[0].bytes())
    write("kube/key.pem", leaf.private_key_pem.bytes())
    write("kube/ca.pem", (plane.folder / "ca.pem").read_bytes())
    write("kube/token", token_of("reader") + "\n")
    write("kube/bin/plugin", PLUGIN).chmod(0o755)
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "isatty", lambda _: False)
    for case, (documents, user) in table(plane, tmp_path / "kube").items():
        paths = ["absent" if text is None else write(f"kube/config-{n}", text) for n, text in enumerate(documents)]
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *map(str, paths)]))
        command = [plane.bin / "kubectl", "auth", "whoami", "-o", "json"]
        asked = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        theirs = json.loads(asked.stdout)["status"]["userInfo"] if asked.returncode == 0 else None
        assert (theirs and theirs["username"]) == user, (case, asked.stderr)
        assert await who_streamer_is() == theirs, case


def jwt(lifetime):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': int(time.time()) + lifetime}).encode()).decode()}.x"


class Issuer(standins.Receiver):
    token = jwt(3600)

    def take(self, request, half):
        if request.path == "/.well-known/openid-configuration":
            return 200, {"token_endpoint": f"{self.url}/token"}
        assert parse_qs(request.body.decode())["refresh_token"] == ["first"]
        return 200, {"id_token": self.token, "refresh_token": "second"}


async def test_oidc_is_renewed_only_at_a_trusted_issuer_and_written_back(write, cleanup):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    cleanup.callback((issuer := Issuer(tls)).close)
    settings = {"idp-issuer-url": issuer.url, "client-id": "c", "id-token": jwt(-5), "refresh-token": "first"}

    def file():
        users = {"u": {"auth-provider": {"name": "oidc", "config": settings}}}
        entries = {"clusters": {"c": {"server": issuer.url}}, "contexts": {"c": {"cluster": "c", "user": "u"}}}
        return write("kubeconfig", config("c", users=users, **entries))

    assert "CERTIFICATE_VERIFY_FAILED" in refusal("check", "--kubeconfig", file()) and not issuer.requests
    settings["idp-certificate-authority"] = write("ca.pem", authority.cert_pem.bytes()).name
    async with ApiServer(path := file()).connect() as connection:
        assert connection.credentials.headers == [("Authorization", f"Bearer {issuer.token}")]
    kept = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert kept == settings | {"id-token": issuer.token, "refresh-token": "second"}
