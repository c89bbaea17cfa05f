"""Dumps as people have them, and what `check` says of them."""

import gzip
import io
import json
import tarfile
import zipfile
from functools import partial

import pytest
import yaml

from streamer.model.errors import StreamerError
from streamer.sources import files
from streamer.sources.dumps import read_dumps, splitting
from tests import builders as b
from tests.lab.processes import jsonl, refusal, streamer

AGENT = b.daemonset()
OBJECTS = [
    b.master(taints=[]),
    b.worker(labels={"on": "on", "eq": "=", "n": "012"}),
    b.scheduler(),
    b.namespace(),
    AGENT,
    b.pod("p", "master-0"),
]
JSON = json.dumps(b.as_list(OBJECTS), indent=4)
YAML = yaml.safe_dump(b.as_list(OBJECTS))
LOGS = (
    "==== START logs for container c of pod shop/p ====\n{ not json\n==== END logs for container c of pod shop/p ====\n"
)


def typed(kind, objects):
    items = [
        {key: value for key, value in obj.items() if key not in ("kind", "apiVersion")}
        for obj in objects
        if obj["kind"] == kind
    ]
    return {
        "kind": f"{kind}List",
        "apiVersion": next(obj["apiVersion"] for obj in OBJECTS if obj["kind"] == kind),
        "items": items or None,
    }


LISTS = [typed(kind, OBJECTS) for kind in ("Node", "Scheduler", "Namespace", "DaemonSet", "Pod")]
SPELLINGS = {
    "yaml": YAML,
    "CRLF": YAML.replace("\n", "\r\n"),
    "BOM": "\ufeff" + JSON,
    "BOM in YAML": "\ufeff" + YAML,
    "PowerShell": JSON.replace("\n", "\r\n").encode("utf-16"),
    "PowerShell YAML": YAML.encode("utf-16"),
    "gzip": gzip.compress(JSON.encode()),
    "documents, some empty": "---\n---\n# nothing\n---\n" + yaml.safe_dump_all(OBJECTS) + "---\n",
    "items: null": YAML + "---\nkind: List\nitems: null\n",
    "JSON lines": "\n".join(map(json.dumps, OBJECTS)),
    "twice": YAML + "---\n" + YAML,
    "other dates": YAML.replace(f"'{b.OLD}'", "2026-01-01 01:00:00+01:00"),
    "cluster-info dump": "".join(json.dumps(one, indent=4) + "\n" + LOGS for one in LISTS),
    "another group's Node": json.dumps(
        b.as_list([*OBJECTS, b.node("x") | {"apiVersion": "longhorn.io/v1beta2"}, {"kind": "Service"}])
    ),
}
MUST_GATHER = {
    "img/cluster-scoped-resources/core/nodes/master-0.yaml": OBJECTS[0],
    "img/cluster-scoped-resources/core/nodes/worker-0.yaml": OBJECTS[1],
    "img/cluster-scoped-resources/config.openshift.io/schedulers.yaml": LISTS[1],
    "img/namespaces/shop/shop.yaml": OBJECTS[3],
    "img/namespaces/shop/apps/daemonsets.yaml": LISTS[3],
    "img/namespaces/shop/core/pods.yaml": LISTS[4],
    "img/namespaces/shop/pods/p/p.yaml": OBJECTS[5],
    "img/namespaces/shop/core/secrets.yaml": "{{{ never opened",
}
BUNDLE = {
    "cluster-resources/nodes.json": LISTS[0]["items"],
    "cluster-resources/namespaces.json": LISTS[2],
    "cluster-resources/custom-resources/schedulers.config.openshift.io.json": [OBJECTS[2]],
    "cluster-resources/daemonsets/shop.json": LISTS[3],
    "cluster-resources/pods/shop.json": LISTS[4],
    "cluster-resources/pods/empty.json": typed("Pod", []),
    "version.yaml": {"kind": "SupportBundle"},
}


def pack(write, files, form):
    contents = {
        name: (value if isinstance(value, str) else json.dumps(value)).encode() for name, value in files.items()
    }
    if form == "folder":
        first, *_ = [write(f"dump/{name}", data) for name, data in contents.items()]
        return first.parents[next(iter(files)).count("/")]
    packed = io.BytesIO()
    with (
        zipfile.ZipFile(packed, "w") if form == "zip" else tarfile.open(fileobj=packed, mode=f"w:{form[4:]}") as archive
    ):
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.writestr(name, data) if form == "zip" else archive.addfile(member, io.BytesIO(data))
    return write(f"dump.{form}", packed.getvalue())


@pytest.fixture
def clean(write):
    objects = read_dumps([write("clean.json", JSON)]).objects
    assert len(objects) == len(OBJECTS)
    return objects


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_file_reads_alike(write, clean, spelling):
    assert read_dumps([write("saved", SPELLINGS[spelling])]).objects == clean


@pytest.mark.parametrize("form", ["folder", "tar", "tar.gz", "tar.xz", "zip"])
@pytest.mark.parametrize("layout", [MUST_GATHER, BUNDLE], ids=["must-gather", "support bundle"])
def test_every_layout_reads_alike_in_every_packing(write, clean, layout, form):
    snapshot = read_dumps([pack(write, layout, form)])
    assert snapshot.objects == clean and not snapshot.unread


def test_an_insights_archive_has_no_kinds_and_its_absent_ones_are_unknown(write):
    files = {"config/node/m.json": LISTS[0]["items"][0], "config/pod/shop/p.json": LISTS[4]["items"][0]}
    assert read_dumps([pack(write, files, "tar.gz")]).kinds == {"Node", "Pod", "Scheduler"}


def test_pods_are_missed_only_where_they_are_known(write):
    def missed(*pods, files=None):
        dump = pack(write, {"all.json": b.as_list([b.worker(), AGENT, *pods])} | (files or {}), "zip")
        return bool(jsonl("check", dump, exits=(0, 1)))

    elsewhere = [b.pod("x", "worker-0", namespace) for namespace in ("a", "b")]
    assert not missed() and not missed(elsewhere[0])
    assert missed(*elsewhere) and missed(files={"shop/pods.json": typed("Pod", [])})
    assert not missed(*elsewhere, files={"shop/pods.json": '{"kind": "PodList", "ite'})


def test_a_damaged_file_is_named_and_the_rest_is_checked(write):
    damaged = MUST_GATHER | {"img/namespaces/shop/core/pods.yaml": "items: [\n"}
    text = streamer("check", pack(write, damaged, "tar.gz"), exits=(1,)).stdout
    assert "master-taint-missing" in text and "core/pods.yaml" in text and "daemonset-pod-missing" not in text
    lost_policy = MUST_GATHER | {"img/cluster-scoped-resources/config.openshift.io/schedulers.yaml": ""}
    text = streamer("check", pack(write, lost_policy, "zip")).stdout
    assert "Skipped" in text and "no violations" not in text.lower()


BOMB = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{n}: &{n} [{', '.join([f'*{p}'] * 10)}]\n" for p, n in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no cluster objects"),
        ("just: words", "no cluster objects"),
        ("NAME       STATUS   ROLES\nmaster-0   Ready    master\n", "table"),
        ("Name:               master-0\nRoles:              master\n", "describe"),
        (json.dumps(b.node("n", kubelet="v1.5.2")), "too old"),
        (JSON[:-20], "truncated"),
        (YAML + YAML, "is repeated"),
        (json.dumps(b.as_list([b.node("n") | {"spec": {"taints": "x"}}])), "taints"),
        (json.dumps(b.as_list([b.worker(), b.master(taints=[]) | {"kind": "node"}])), "spelled Node"),
        ("a: " + "[" * 100_000, "nest"),
        ('{"items": [' + "[" * 100_000, "nested too deeply"),
        (BOMB, "aliases"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\x01\x02\xff", "no dump"),
        (gzip.compress(JSON.encode())[:-30], "damaged"),
    ],
    ids=lambda value: value if len(value) < 20 and isinstance(value, str) else "",
)
def test_what_cannot_be_judged_is_refused_with_the_file_the_cause_and_the_way_out(write, content, cause):
    with pytest.raises(StreamerError, match=cause) as refused:
        read_dumps([write("given.txt", content)])
    assert "given.txt" in str(refused.value) and "kubectl get" in str(refused.value)


def test_check_groups_by_problem_and_ends_with_its_extent(write, tmp_path):
    dump = json.dumps(
        b.as_list(
            [b.master(), b.node("old", {b.MASTER: ""}, [b.GUARD]), *(b.pod(f"p{n}", "master-0") for n in range(200))]
        )
    )
    text = streamer("check", "-", stdin=dump.encode(), exits=(1,)).stdout
    assert text.count("CRITICAL") == 1 and "INFO" not in text and "1 info" in text and len(text.splitlines()) < 35
    whole = streamer("check", "-", "--all", stdin=dump.encode(), exits=(1,)).stdout
    assert whole.index("CRITICAL") < whole.index("INFO") and all(f"shop/p{n} " in whole for n in range(200))
    assert "x 200" in text and "not checked" in whole and "any other are unknown" in " ".join(text.split())
    streamer("check", write("dump.json", dump), "--fail-on", "never")
    streamer("check", write("note.json", b.node("old", {b.MASTER: ""}, [b.GUARD])), "--fail-on", "info", exits=(1,))
    assert "No such file" in refusal("check", tmp_path / "absent")
    assert "nothing to judge by" in refusal("check", write("pod.json", b.pod("p")))


def test_coverage_folds_alike_nodes(write):
    dump = write("dump.json", b.as_list([AGENT, b.worker(), *(b.master(f"m{n}") for n in range(30))]))
    text = " ".join(streamer("coverage", dump).stdout.split())
    assert "1 of 31 nodes" in text and f"and 26 more: it does not tolerate {b.GUARD}" in text


def test_cluster_text_cannot_drive_the_terminal(write):
    dump = write("dump.json", b.as_list([b.master(), b.pod("p\x1b]0;x\x07\x9b\u202e", "master-0")]))
    for flags in ([], ["-o", "jsonl"]):
        assert not set(streamer("check", dump, *flags, exits=(1,)).stdout) & set("\x1b\x07\x9b\u202e")


def test_a_dump_without_nodes_is_no_all_clear(write):
    assert "No Node was read" in refusal(
        "check", write("d.json", b.as_list([b.namespace(), b.workload("Deployment", "w")]))
    )


@pytest.mark.parametrize("logs", ["", "==== START logs for c ====\nhi\n==== END logs for c ====\n"])
@pytest.mark.parametrize(("dump", "between"), [(partial(json.dumps, indent=4), "\n"), (yaml.safe_dump, "---\n")])
def test_the_last_line_of_cluster_info_dump(write, logs, dump, between):
    text = between.join(dump(b.as_list([obj])) for obj in (b.master(), b.pod("p", "master-0")))
    path = write("dump.txt", f"{text}\n{logs}Cluster info dumped to standard output\n")
    assert [found["rule"] for found in jsonl("check", path, exits=(1,))] == ["pod-on-master"]


@pytest.mark.parametrize(
    "names",
    [
        ("resources/cluster/Nodes.json", "resources/ns/shop/DaemonSets.json", "resources/ns/shop/Pods.json"),
        (
            "resources/cluster/core_v1_nodes.json",
            "resources/ns/shop/apps_v1_daemonsets.json",
            "resources/ns/shop/core_v1_pods.json",
        ),
        (
            "yamls/cluster/v1/nodes.yaml",
            "yamls/namespaced/shop/apps/v1/daemonsets.yaml",
            "yamls/namespaced/shop/v1/pods.yaml",
        ),
    ],
    ids=["old Sonobuoy", "Sonobuoy", "Rancher"],
)
def test_a_files_place_gives_its_kind_and_namespace_and_no_more(write, tmp_path, names):
    for name, objects in zip(names, ([b.worker()], [b.daemonset()], []), strict=True):
        write(
            name, [{key: value for key, value in obj.items() if key not in ("kind", "apiVersion")} for obj in objects]
        )
    done = streamer("check", tmp_path, exits=(1,))
    assert "daemonset-pod-missing" in done.stdout and "The DaemonSets of shop were read" in done.stdout


@pytest.mark.parametrize(
    "old",
    [
        {"kind": "MinionList", "apiVersion": "v1beta1", "items": [{"id": "a"}]},
        b.as_list([b.node("a", kubelet="v1.5.2")]),
    ],
)
def test_a_format_that_is_too_old_is_named_so_in_a_folder_too(write, tmp_path, old):
    assert all("too old to judge" in refusal("check", path) for path in (write("d/all.json", old), tmp_path / "d"))


@pytest.mark.parametrize("form", ["compact", "indented", "typed", "array", "yaml"])
def test_a_long_list_read_piece_by_piece_is_the_same(write, monkeypatch, form):
    decoy = {"note": '},{"apiVersion": "v1"}, {"apiVersion"'}
    objects = [b.pod(f"p{n}", "n", annotations=decoy, owner=b.daemonset()) for n in range(300)]
    for pod in objects:
        pod["metadata"]["ownerReferences"] *= 3
    bare = [{key: value for key, value in pod.items() if key not in ("kind", "apiVersion")} for pod in objects]
    text = {
        "compact": json.dumps(b.as_list(objects), separators=(",", ":")),
        "indented": json.dumps({"items": objects, "kind": "List"}, indent=4),
        "typed": json.dumps({"kind": "PodList", "apiVersion": "v1", "items": bare}),
        "array": json.dumps(objects),
        "yaml": yaml.dump({"items": bare, "kind": "PodList"}, Dumper=yaml.CSafeDumper),
    }[form]
    whole = read_dumps([path := write("dump", text)])
    monkeypatch.setattr(splitting, "CHUNK", 8192)
    monkeypatch.setattr(files, "MAX_HELD", 40_000)
    assert read_dumps([path]) == whole and len(whole.objects) == 300


def test_a_pods_status_can_be_the_newest_time_in_a_dump(write):
    later = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T02:00:00Z"}]}
    objects = [b.worker(), b.pod("waits", selector={"a": "b"})]
    assert jsonl("check", write("then.json", b.as_list(objects))) == []
    dump = write("now.json", b.as_list([*objects, b.pod("runs", "worker-0") | {"status": later}]))
    assert [row["rule"] for row in jsonl("check", dump, exits=(1,))] == ["pod-fits-no-node"]


def test_a_dump_with_go_field_names_is_too_old(write):
    old = json.dumps({"SelfLink": "/api/v1/nodes", "ResourceVersion": "7", "Items": [{"Name": "node-1"}]}, indent=4)
    with pytest.raises(StreamerError, match="too old"):
        read_dumps([write("dump.txt", f"{old}\n{old}\n")])
