"""The chart, rendered by real helm and given to the real API server."""

import contextlib
import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
import yaml

from streamer.model.kinds import KINDS
from tests import builders as b
from tests.integration.test_run import blip
from tests.lab import standins, tools
from tests.lab.processes import free_port, jsonl, wait_for

CHART = tools.ROOT / "deploy/chart"
DASHBOARD = CHART / "dashboard.json"
KAFKA = {"cluster": "prod", "kafka": {"brokers": ["kafka.example.test:9092"]}}
SINK = {"name": "hook", "type": "webhook", "url": "${HOOK_URL}"}
_SIDECAR = {
    "name": "proxy",
    "image": "example.test/proxy:1",
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
}
EVERY_VALUE = {
    "cluster": "prod",
    "kafka": KAFKA["kafka"] | {"watchers": 2},
    "config": {"web": {"token": "${T}"}},
    "console": {"enabled": True, "ingress": {"host": "streamer.example.test", "tlsSecret": "tls"}},
    "networkPolicy": {"enabled": True, "consoleFrom": []},
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn"}, "labels": {"team": "sre"}},
    "podLabels": {"azure.workload.identity/use": "true"},
    "podAnnotations": {"a": "b"},
    "extraEnv": [{"name": "HTTPS_PROXY", "value": "http://127.0.0.1:3128"}],
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    "extraContainers": [_SIDECAR],
    "roleResources": {"watch": {"limits": {"memory": "2Gi"}}},
    "monitoring": {"dashboard": True},
}
# A kubelet would mount the account's token at a fixed path. Here it is wherever the test put it.
IN_CLUSTER = (
    "import os, kubernetes_asyncio.config.incluster_config as c, streamer.cli;"
    "c.SERVICE_TOKEN_FILENAME, c.SERVICE_CERT_FILENAME = os.environ['TOKEN'], os.environ['CA']; streamer.cli.main()"
)


def helm(write, values):
    command = [
        tools.conda("helm") / "bin/helm",
        "template",
        "streamer",
        CHART,
        "-n",
        "audit",
        "-f",
        write("values.yaml", values),
    ]
    return subprocess.run(command, capture_output=True, text=True)


def rendered(write, values, kind=None):
    done = helm(write, values)
    assert done.returncode == 0, done.stderr
    return [obj for obj in yaml.safe_load_all(done.stdout) if obj and kind in (None, obj["kind"])]


def install(plane, write, values):
    restricted = {"name": "audit", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    with contextlib.suppress(urllib.error.HTTPError):
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted})
    objects = rendered(write, values)
    # Deployments only as a dry run: their pods would outlast this test on the shared control plane.
    for flag, wanted in (("--dry-run=server", True), ("", False)):
        part = write("part.json", b.as_list(obj for obj in objects if (obj["kind"] == "Deployment") is wanted))
        plane.shell(f"kubectl apply --validate=strict {flag} -f {part}")
    return objects


@pytest.mark.parametrize(
    ("values", "roles"),
    [
        ({}, ["run"]),
        (
            KAFKA
            | {
                "config": {"sinks": [SINK], "audit": {"webhook": {"listen": "0.0.0.0:8443", "token": "${T}"}}},
                "secretEnv": ["a"],
                "secretFiles": ["b"],
            },
            ["deliver", "detect", "watch"],
        ),
        (EVERY_VALUE, ["detect", "serve", "watch"]),
    ],
    ids=["one pod", "Kafka", "every value"],
)
def test_both_shapes_are_accepted_in_a_restricted_namespace(plane, write, values, roles):
    specs = [obj["spec"]["template"]["spec"] for obj in install(plane, write, values) if obj["kind"] == "Deployment"]
    assert [spec["containers"][0]["args"][0] for spec in specs] == roles

    def admit(spec):
        plane.call("POST", "/api/v1/namespaces/audit/pods?dryRun=All", {"metadata": {"name": "p"}, "spec": spec})

    for spec in specs:
        admit(spec)
    with pytest.raises(urllib.error.HTTPError, match="restricted"):
        admit(specs[0] | {"securityContext": {}})
    on_master = b.pod("streamer") | {"spec": specs[0] | {"nodeName": "master-0"}}
    assert jsonl("check", write("dump.json", b.as_list([b.master(), b.worker(), on_master]))) == []


def test_the_charts_arguments_configuration_and_token_catch_a_lost_taint(plane, write, start, tmp_path, cleanup):
    hook, port = standins.Receiver(), free_port()
    cleanup.callback(hook.close)
    plane.make_openshift(b.scheduler())
    objects = {obj["kind"]: obj for obj in install(plane, write, {"config": {"sinks": [SINK]}})}
    write("config.yaml", objects["ConfigMap"]["data"]["config.yaml"])
    arguments = [
        re.sub("/etc/streamer/config|/var/lib/streamer", str(tmp_path), word).replace("=:9090", f"=127.0.0.1:{port}")
        for word in objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
    ]
    token = plane.shell("kubectl -n audit create token streamer").strip()
    environment = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port), "KUBECONFIG": "",
        "TOKEN": str(write("token", token)), "CA": str(plane.folder / "ca.pem"),
        "HOOK_URL": hook.url + standins.SECRET_PATH,
    }  # fmt: skip
    run = start(*arguments, env=environment, program=[sys.executable, "-c", IN_CLUSTER]).ready()
    blip(plane)
    assert wait_for(lambda: hook.accepted)[0]["rule"] == "master-taint-missing"

    def get(path):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}").read().decode()

    assert wait_for(lambda: get("/readyz")) == get("/healthz") == "ok\n"
    metrics = get("/metrics")
    assert "s3cr3t" not in metrics and token not in metrics + run.logged()
    for name in re.findall(r"streamer_\w+", (CHART / "alerts.yaml").read_text()):
        assert f"\n{name}{{" in metrics, f"an alert uses {name}"
    queries = [target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    for query in queries:
        (name,), labels = re.findall(r"streamer_\w+", query), re.search(r"by \((.*?)\)", query)[1].split(", ")
        sample = re.search(rf"\n{name}{{.*", metrics)
        assert sample and all(f'{label}="' in sample[0] for label in labels), query
    rules = {
        "groups": [{"name": "g", "rules": [{"record": f"r{n}", "expr": query} for n, query in enumerate(queries)]}]
    }
    subprocess.run([tools.debian("promtool"), "check", "rules", write("panels.yaml", rules)], check=True)
    subprocess.run([tools.debian("promtool"), "check", "metrics"], input=metrics.encode(), check=True)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get("/")

    review = {"kind": "SelfSubjectRulesReview", "apiVersion": "authorization.k8s.io/v1", "spec": {"namespace": "audit"}}
    rules = plane.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", review, token=token)["status"][
        "resourceRules"
    ]
    granted = [rule for rule in rules if not rule["resources"][0].startswith("selfsubject")]
    assert {verb for rule in granted for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert sum(len(rule["resources"]) for rule in granted) == len(KINDS)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        plane.set_taints("master-0", token=token)


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"storag": {}}, "storag"),
        ({"storage": {"size": "lots"}}, "size"),
        ({"kafka": {"brokers": ["k:9092"]}}, "cluster"),
        (KAFKA | {"kafka": {"watchers": 3}}, "watchers"),
        ({"console": {"enabled": True}}, "web.token"),
        ({"config": {"mastres": "auto"}}, "mastres"),
        ({"config": {"rules": {"pod-on-mastr": {"enabled": False}}}}, "pod-on-mastr"),
        ({"config": {"silences": [{"reason": "r", "until": "next-week"}]}}, "until"),
    ],
)
def test_wrong_values_fail_with_the_key_named(write, values, key):
    done = helm(write, values)
    assert done.returncode and key in done.stderr


def test_only_a_key_that_needs_it_restarts_the_pod_and_openshift_picks_the_ids(write):
    def template(values):
        return rendered(write, values, "Deployment")[0]["spec"]["template"]

    assert (
        template({})["metadata"]["annotations"]
        == template({"config": {"masters": "dedicated"}})["metadata"]["annotations"]
        != template({"config": {"log": {"retention_days": 3}}})["metadata"]["annotations"]
    )
    assert not {"runAsUser", "fsGroup"} & template({"openshift": True})["spec"]["securityContext"].keys()


def test_two_watchers_keep_apart_and_each_value_reaches_its_place(write):
    objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in rendered(write, EVERY_VALUE)}
    template = objects["Deployment", "streamer-watch"]["spec"]["template"]
    (watcher, sidecar), affinity = template["spec"]["containers"], template["spec"]["affinity"]
    (apart,) = affinity["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert apart["labelSelector"] == objects["PodDisruptionBudget", "streamer-watch"]["spec"]["selector"]
    assert apart["labelSelector"]["matchLabels"].items() < template["metadata"]["labels"].items()
    assert "--standby" in watcher["args"] and "nodeAffinity" in affinity and sidecar == _SIDECAR
    assert watcher["resources"] == EVERY_VALUE["roleResources"]["watch"] and watcher["env"][-1]["name"] == "HTTPS_PROXY"
    let_in = [rule["ports"][0]["port"] for rule in objects["NetworkPolicy", "streamer"]["spec"]["ingress"]]
    assert let_in == ["audit", "health"] and objects["ServiceAccount", "streamer"]["metadata"]["annotations"]
    assert rendered(write, EVERY_VALUE | {"console": {"enabled": True, "route": {"enabled": True}}}, "Route")


def test_values_that_meet_the_charts_own(write):
    fleet = {"cluster": "lab", "kafka": {"brokers": ["kafka:9092"], "watchers": 2}}
    required, mine = "requiredDuringSchedulingIgnoredDuringExecution", {"topologyKey": "zone"}

    def deployments(values):
        return {obj["metadata"]["name"]: obj["spec"]["template"] for obj in rendered(write, values, "Deployment")}

    watch = deployments(fleet | {"affinity": {"podAntiAffinity": {required: [mine]}}})["streamer-watch"]
    keys = [term["topologyKey"] for term in watch["spec"]["affinity"]["podAntiAffinity"][required]]
    assert keys == ["zone", "kubernetes.io/hostname"]
    assert "streamer-deliver" not in deployments(fleet | {"affinity": None})
    assert "streamer-deliver" in deployments(fleet | {"config": {"heartbeat": {"url": "https://switch.example.test"}}})
    web = {"token": "${WEB_TOKEN}", "tls": {"cert_file": "/tls/tls.crt", "key_file": "/tls/tls.key"}}
    (route,) = rendered(
        write, {"config": {"web": web}, "console": {"enabled": True, "route": {"enabled": True}}}, "Route"
    )
    assert route["spec"]["tls"]["termination"] == "passthrough"


def test_the_alert_rules_pass_promtool(write):
    monitoring = {"monitoring": {"serviceMonitor": True, "alerts": True, "labels": {"release": "prometheus"}}}
    (monitor,), (rule,) = (rendered(write, monitoring, kind) for kind in ("ServiceMonitor", "PrometheusRule"))
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    labels = {"severity": "critical", "cluster": "c", "kind": "Pod"}
    firing = {
        "exp_labels": labels,
        "exp_annotations": {"summary": "Streamer cannot watch Pod in c. Run streamer doctor."},
    }
    case = {
        "interval": "1m",
        "input_series": [{"series": 'streamer_watch_blind{cluster="c",kind="Pod"}', "values": "0 1x10"}],
        "alert_rule_test": [
            {"eval_time": moment, "alertname": "StreamerBlind", "exp_alerts": alerts}
            for moment, alerts in (("3m", []), ("8m", [firing]))
        ],
    }
    rules = write("rules.yaml", rule["spec"])
    subprocess.run([tools.debian("promtool"), "check", "rules", rules], check=True)
    subprocess.run(
        [tools.debian("promtool"), "test", "rules", write("test.yaml", {"rule_files": [str(rules)], "tests": [case]})],
        check=True,
    )


def test_the_compose_file_is_valid():
    compose = next(tools.conda("helm").glob("**/docker-compose"))
    done = subprocess.run(
        [compose, "-f", tools.ROOT / "docker/compose.yaml", "config", "--services"], capture_output=True, text=True
    )
    assert sorted(done.stdout.split()) == ["deliver", "detect", "kafka", "watch"], done.stderr


def test_whatif_says_that_the_single_pod_cannot_outlive_its_volumes_zone_and_that_kafka_can(write):
    nodes = [b.worker(f"node-{zone}", labels={b.ZONE: zone, b.OS: "linux"}) for zone in "abc"]

    def lose_a_zone(values):
        objects = [b.namespace("audit"), *nodes, b.pod("dns", "node-b", "kube-system")]  # as from `kubectl get -A`
        for deployment in rendered(write, values, "Deployment"):
            deployment["metadata"]["namespace"], template = "audit", deployment["spec"]["template"]
            claims = [
                each["persistentVolumeClaim"]["claimName"]
                for each in template["spec"]["volumes"]
                if "persistentVolumeClaim" in each
            ]
            owner = b.workload("ReplicaSet", f"{deployment['metadata']['name']}-5d9c")
            pod = b.pod(
                f"{owner['metadata']['name']}-0", "node-a", "audit", owner=owner, labels=template["metadata"]["labels"]
            )
            objects += [deployment, pod | {"spec": template["spec"] | {"nodeName": "node-a"}}]
            objects += [each for claim in claims for each in b.disk(claim, "a", "audit")]
        rows = jsonl("whatif", write("dump.json", b.as_list(objects)), "-l", f"{b.ZONE}=a", "--lose", exits=(0, 1))
        return [row["rule"] for row in rows if row.get("state") == "open"]

    assert lose_a_zone({}) == ["pod-fits-no-node"]
    assert lose_a_zone(KAFKA) == []


def test_the_rbac_of_the_last_release_raises_no_alarm_and_is_told_what_it_misses(plane, start, tmp_path, cleanup):
    role = "kubectl create clusterrole old --verb=get,list,watch --resource=nodes,pods,namespaces,ds,deploy,sts"
    plane.shell(f"{role}; kubectl create clusterrolebinding old --clusterrole=old --user=reader")
    cleanup.callback(plane.shell, "kubectl delete clusterrole,clusterrolebinding old")
    schedulers = {"apiGroups": ["config.openshift.io"], "resources": ["schedulers"], "verbs": ["get", "list", "watch"]}
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/old"
    plane.call("PATCH", path, {"rules": [*plane.call("GET", path)["rules"], schedulers]})
    run = start("run", "--kubeconfig", plane.kubeconfig("reader"), "--log", log := tmp_path / "log.db").ready()
    blip(plane)
    assert {record["rule"] for record in run.wait_records(2)} == {"master-taint-missing"}
    (status,) = jsonl("status", "--log", log)
    assert status["stages"][0]["well"] and "RBAC" in status["unread"]["PodDisruptionBudget"]
