"""Real rsyslog, Alertmanager and OpenSearch."""

import json
import os
import shutil
import socket
import urllib.request
from contextlib import contextmanager
from types import SimpleNamespace

import trustme

from tests.lab import tools
from tests.lab.processes import Process, free_port, wait_for


def get_json(url, method="GET", body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    request.method = method
    with urllib.request.urlopen(request, timeout=90) as response:
        return json.load(response)


@contextmanager
def _running(process, ready, **attributes):
    process.start()
    try:
        wait_for(lambda: not process.alive or ready(), process.logged, 400, 0.2)
        assert process.alive, process.logged()[-2000:] + process.out.read_text()[-2000:]
        yield SimpleNamespace(process=process, **attributes)
    finally:
        process.kill()


def rsyslog(folder, tls=False):
    port, received, authority = free_port(), folder / "received.jsonl", trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    for name, blob in (("ca", authority.cert_pem), ("cert", leaf.cert_chain_pems[0]), ("key", leaf.private_key_pem)):
        blob.write_to_path(folder / f"{name}.pem")
    fields = "".join(
        f'property(outname="{name}" name="{name}" format="jsonf")\n'
        for name in ("hostname", "app-name", "msgid", "syslogseverity-text", "msg")
    )
    (folder / "rsyslog.conf").write_text(f"""
global(workDirectory="{folder}" defaultNetstreamDriverCAFile="{folder}/ca.pem"
       defaultNetstreamDriverCertFile="{folder}/cert.pem" defaultNetstreamDriverKeyFile="{folder}/key.pem")
module(load="imtcp" {'streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="anon"' * tls})
template(name="json" type="list" option.jsonf="on") {{ {fields} }}
ruleset(name="remote") {{ action(type="omfile" file="{received}" template="json") }}
input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="remote")
action(type="omfile" file="{folder}/own.log")
""")
    command = [tools.debian("rsyslogd"), "-n", "-f", folder / "rsyslog.conf", "-i", folder / "pid"]
    return _running(
        Process(command, folder / "rsyslog"),
        lambda: socket.create_connection(("127.0.0.1", port)).close() is None,
        port=port,
        ca=folder / "ca.pem",
        messages=lambda: [json.loads(line) for line in received.read_text().splitlines()],
    )


def alertmanager(folder):
    address = f"127.0.0.1:{free_port()}"
    (folder / "alertmanager.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    command = [
        tools.debian("prometheus-alertmanager"), f"--config.file={folder}/alertmanager.yml",
        f"--storage.path={folder}/alerts", "--cluster.listen-address=", f"--web.listen-address={address}",
    ]  # fmt: skip
    url = f"http://{address}"
    return _running(
        Process(command, folder / "alertmanager"),
        lambda: get_json(f"{url}/api/v2/status"),
        url=url,
        alerts=lambda: get_json(f"{url}/api/v2/alerts"),
    )


def opensearch(folder):
    prefix, port = tools.conda("opensearch"), free_port()
    home = next(prefix.glob("**/lib/opensearch-core-*.jar")).parent.parent
    shutil.copytree(home / "config", folder / "config")
    settings = {
        "discovery.type": "single-node",
        "network.host": "127.0.0.1",
        "http.port": port,
        "transport.port": free_port(),
        "path.data": str(folder / "data"),
        "path.logs": str(folder / "logs"),
        "cluster.routing.allocation.disk.threshold_enabled": False,
    }
    (folder / "config/opensearch.yml").write_text(json.dumps(settings))
    environment = os.environ | {
        "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
        "OPENSEARCH_PATH_CONF": str(folder / "config"),
        "OPENSEARCH_JAVA_OPTS": f"-Xms512m -Xmx512m -XX:-AlwaysPreTouch -Xlog:disable {' '.join(tools.QUICK_JVM)}",
    }
    command = [home / "bin/opensearch"]
    if os.geteuid() == 0:  # it refuses to run as root, so it gets a user namespace in which it is not
        command = ["unshare", "--user", "--map-user=1000", "--map-group=1000", *command]
    url = f"http://127.0.0.1:{port}"

    def documents(index):
        get_json(f"{url}/{index}/_refresh", "POST")
        return get_json(f"{url}/{index}/_search?size=1000")["hits"]["hits"]

    return _running(
        Process(command, folder / "opensearch", environment),
        lambda: get_json(f"{url}/_cluster/health?wait_for_status=yellow"),
        url=url,
        documents=documents,
    )
