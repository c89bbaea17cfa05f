"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager. A thread plays the kubelets' part in deletion.

With `readies`, that thread also reports each bound pod as Running and Ready.
"""

import base64
import contextlib
import copy
import json
import os
import shutil
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path

import trustme
import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests import builders
from tests.lab import tools
from tests.lab.processes import Process, free_port, wait_for

ADMINS = ("admin", "node-tuner", "on-call", "system:kube-scheduler", "system:kube-controller-manager", "lab-kubelet")
ADMINS += ("ci-deployer", "system:node:lab")
UNPRIVILEGED = ("reader", "nobody")
_QUIET = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500")
_ROOTS = {"v1": "/api/v1"}
_SCHEDULERS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "schedulers.config.openshift.io"},
    "spec": {
        "group": "config.openshift.io",
        "scope": "Cluster",
        "names": {"plural": "schedulers", "kind": "Scheduler"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}
SCHEDULER = "/apis/config.openshift.io/v1/schedulers/cluster"


def token_of(user):
    return f"token-of-{user.replace(':', '-')}"


def _plural(kind):
    if kind.endswith("y"):
        return f"{kind.lower()[:-1]}ies"
    return f"{kind.lower()}es" if kind.endswith("s") else f"{kind.lower()}s"


def collection(obj):
    root = _ROOTS.get(obj["apiVersion"], f"/apis/{obj['apiVersion']}")
    namespace = obj["metadata"].get("namespace")
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{_plural(obj['kind'])}"


class ControlPlane:
    def __init__(
        self,
        folder,
        *,
        controllers=True,
        evicts=False,
        flags=(),
        audit_policy=None,
        more=(),
        managing=(),
        readies=False,
        service_accounts=False,
        finishes=True,
    ):
        """`more` names further controllers. The three sets of flags go to the API server, the manager and the
        scheduler.
        """
        self.folder, self.bin = Path(folder), tools.conda("kubernetes") / "bin"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self._etcd_url = free_port(), f"http://127.0.0.1:{free_port()}"
        self.audit_log = self.folder / "audit.log"
        self._write_secrets()
        # The tests poll, and a TLS handshake costs several times as much as the answer.
        self._connections = urllib3.HTTPSConnectionPool(
            "127.0.0.1", self.port, maxsize=16, retries=False, ca_certs=str(self.folder / "ca.pem")
        )
        self._peer = peer = f"http://127.0.0.1:{free_port()}"
        self.etcd = self._process(
            "etcd", f"--data-dir={self.folder}/etcd", "--unsafe-no-fsync", f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}", f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}",
            f"--quota-backend-bytes={8 << 30}",
        )  # fmt: skip
        key = self.folder / "accounts.key"
        self.apiserver = self._process(
            "kube-apiserver", f"--etcd-servers={self._etcd_url}", f"--secure-port={self.port}",
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.folder}/server.pem", f"--tls-private-key-file={self.folder}/server.pem",
            f"--client-ca-file={self.folder}/ca.pem",
            f"--token-auth-file={self.folder}/tokens.csv", "--authorization-mode=RBAC",
            f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://lab.example.test", "--service-cluster-ip-range=10.96.0.0/24",
            f"--disable-admission-plugins={'' if service_accounts else 'ServiceAccount,'}TaintNodesByCondition",
            "--enable-admission-plugins=PodNodeSelector", "--storage-media-type=application/json",
            f"--audit-policy-file={audit_policy or tools.ROOT / 'deploy/audit-policy.yaml'}",
            f"--audit-log-path={self.audit_log}", *flags,
        )  # fmt: skip
        running = ",".join(
            ["daemonset,deployment,replicaset,garbagecollector", *["taint-eviction-controller"] * evicts, *more]
        )
        self.controllers = [
            self.scheduler(),
            self._process(
                "kube-controller-manager", f"--kubeconfig={self.kubeconfig('system:kube-controller-manager')}",
                f"--controllers={running}", *_QUIET, *managing,
            ),
        ] * controllers  # fmt: skip
        self._stopping, self._readies, self._finishes = threading.Event(), readies, finishes

    def _process(self, program, *flags):
        return Process([self.bin / program, *flags], self.folder / program, os.environ | {"GOGC": "300"})

    def scheduler(self, *flags):
        kubeconfig = self.kubeconfig("system:kube-scheduler")
        return self._process("kube-scheduler", f"--kubeconfig={kubeconfig}", *_QUIET, *flags)

    def configure_scheduler(self, **keys):
        """Call it before the start."""
        connection = {"kubeconfig": str(self.kubeconfig("system:kube-scheduler")), "qps": 500, "burst": 500}
        settings = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        (path := self.folder / "scheduler.json").write_text(
            json.dumps(settings | {"clientConnection": connection} | keys)
        )
        self.controllers[0] = self.scheduler(f"--config={path}")
        return self

    def _write_secrets(self):
        self.authority = authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        form = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(*form))
        users = [f"{token_of(user)},{user},{user},system:masters" for user in ADMINS]
        (self.folder / "tokens.csv").write_text("\n".join(users + [f"{token_of(u)},{u},{u}" for u in UNPRIVILEGED]))

    def kubeconfig(self, user="admin", port=None, credentials=None):
        path = self.folder / f"kubeconfig-{user.replace(':', '-')}-{port or self.port}"
        server = {"server": f"https://127.0.0.1:{port or self.port}", "certificate-authority": f"{self.folder}/ca.pem"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "user", "user": credentials or {"token": token_of(user)}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user"}}],
        }
        path.write_text(json.dumps(config))
        return path

    def _start(self):
        self.etcd.start()
        self.start_apiserver()
        for process in self.controllers:
            process.start()

    def __enter__(self):
        self._start()
        if self.controllers and self._finishes:
            threading.Thread(target=self._finish_deletions, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for process in [*self.controllers, self.apiserver, self.etcd]:
            process.kill()
        self._connections.close()

    def start_apiserver(self, timeout=120):
        self.apiserver.start()
        self.wait_ready(timeout)

    def wait_ready(self, timeout=120):
        def ready():
            assert self.apiserver.alive, self.apiserver.logged()[-2000:]
            return self.call("GET", "/readyz") and self.call("GET", "/api/v1/namespaces/kube-system")

        wait_for(ready, "the API server", timeout, every=0.1)

    def call(self, method, path, body=None, user="admin", token=None, headers=None, timeout=30):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or token_of(user)}", "Content-Type": kind} | (headers or {})
        data = None if body is None else json.dumps(body).encode()
        try:
            response = self._connections.urlopen(method, path, data, headers, timeout=timeout)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(f"{method} {path}: {error}") from error
        if response.status >= 400:
            raise urllib.error.HTTPError(path, response.status, response.data.decode()[:500], response.headers, None)
        return response.json() if "json" in response.headers["Content-Type"] else response.data

    def create(self, *objects, user="admin"):
        for obj in map(copy.deepcopy, objects):
            for field in ("uid", "creationTimestamp"):
                obj["metadata"].pop(field, None)
            created = self.call("POST", collection(obj), obj, user)
        return created

    def items(self, path):
        return self.call("GET", path)["items"]

    def set_taints(self, node, *taints, user="admin", **options):
        patch = {"spec": {"taints": [builders.taint(text) for text in taints]}}
        return self.call("PATCH", f"/api/v1/nodes/{node}", patch, user, **options)

    def shell(self, script):
        """Runs pasted commands."""
        environment = os.environ | {"PATH": f"{self.bin}:{os.environ['PATH']}", "KUBECONFIG": str(self.kubeconfig())}
        environment["KUBECACHEDIR"] = str(self.folder / "kubectl-cache")
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stderr}"
        return done.stdout

    def etcd_call(self, path, body):
        request = urllib.request.Request(f"{self._etcd_url}/v3/{path}", json.dumps(body).encode())
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)

    def store(self, objects):
        """Straight into etcd, the one way to make objects that are old, or a great many, quickly."""

        def key(obj):
            kind, metadata = obj["kind"], obj["metadata"]
            plural = {"Node": "minions", "Scheduler": "config.openshift.io/schedulers"}.get(kind, _plural(kind))
            return "/".join(filter(None, ["/registry", plural, metadata.get("namespace"), metadata["name"]])).encode()

        self.store_raw((key(obj), json.dumps(obj).encode()) for obj in objects)

    def store_raw(self, pairs):
        """Keys and values; no value deletes the key."""
        batch = {}
        for key, value in pairs:
            if key in batch or len(batch) == 100:
                self.etcd_call("kv/txn", {"success": list(batch.values())})
                batch = {}
            put = value and {"requestPut": {"key": _base64(key), "value": _base64(value)}}
            batch[key] = put or {"requestDeleteRange": {"key": _base64(key)}}
        self.etcd_call("kv/txn", {"success": list(batch.values())})

    def compact(self):
        revision = self.etcd_call("kv/range", {"key": _base64(b"/")})["header"]["revision"]
        with contextlib.suppress(urllib.error.HTTPError):  # already compacted that far
            self.etcd_call("kv/compaction", {"revision": revision, "physical": True})

    def snapshot(self):
        self._etcdctl("snapshot", "save", self.folder / "snapshot.db", f"--endpoints={self._etcd_url}")

    def restore(self):
        """As Kubernetes' manual has it: with every part of the control plane stopped."""
        with self._stopped():
            peers = (f"--initial-cluster=default={self._peer}", f"--initial-advertise-peer-urls={self._peer}")
            self._etcdctl("snapshot", "restore", self.folder / "snapshot.db", f"--data-dir={self.folder}/etcd", *peers)

    def rebuild(self):
        """A new cluster, with the address and the credentials of the old."""
        with self._stopped():
            pass

    @contextlib.contextmanager
    def _stopped(self):
        for process in [*self.controllers, self.apiserver, self.etcd]:
            process.kill()
        shutil.rmtree(self.folder / "etcd")
        yield
        self._start()

    def _etcdctl(self, *arguments):
        subprocess.run([self.bin / "etcdctl", *arguments], check=True, capture_output=True)

    def make_openshift(self, scheduler):
        with contextlib.suppress(urllib.error.HTTPError):
            self.create(_SCHEDULERS)
        wait_for(lambda: self.call("GET", SCHEDULER.rpartition("/")[0]), "the Scheduler kind")
        self.store([scheduler])

    def reset(self, nodes=None):
        """No workloads, no Scheduler, and these nodes, which joined long ago. Default: three masters, two workers."""
        nodes = nodes or [
            *(builders.master(f"master-{n}") for n in range(3)),
            *(builders.worker(f"worker-{n}") for n in range(2)),
        ]
        for path in (SCHEDULER, "/api/v1/nodes"):
            with contextlib.suppress(urllib.error.HTTPError):
                self.call("DELETE", path)
        self.store([builders.namespace() | {"status": {"phase": "Active"}}])
        for plural in ("daemonsets", "deployments", "replicasets", "statefulsets"):
            self.call("DELETE", f"/apis/apps/v1/namespaces/shop/{plural}")
        self.call("DELETE", "/apis/policy/v1/namespaces/shop/poddisruptionbudgets")
        for path in ("/api/v1/persistentvolumes", "/api/v1/namespaces/shop/persistentvolumeclaims"):
            for each in self.call("DELETE", path)["items"] or ():
                with contextlib.suppress(urllib.error.HTTPError):
                    self.call("PATCH", f"{path}/{each['metadata']['name']}", {"metadata": {"finalizers": None}})
        wait_for(
            lambda: not self.call("DELETE", "/api/v1/namespaces/shop/pods?gracePeriodSeconds=0")["items"], "no pods"
        )
        self.store(nodes)
        return self

    def _finish_deletions(self):
        while not self._stopping.wait(0.1 if self._readies else 0.5):
            with contextlib.suppress(OSError, ValueError):
                for pod in self.items("/api/v1/pods?resourceVersion=0&fieldSelector=metadata.namespace%3Dshop"):
                    if "deletionTimestamp" in pod["metadata"]:
                        path = f"/api/v1/namespaces/shop/pods/{pod['metadata']['name']}?gracePeriodSeconds=0"
                        self.call("DELETE", path, user="lab-kubelet")
                    elif self._readies and pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                        running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
                        path = f"/api/v1/namespaces/shop/pods/{pod['metadata']['name']}/status"
                        self.call("PATCH", path, running, user="lab-kubelet")


def _base64(data):
    return base64.b64encode(data).decode()
