"""What `whatif` asks of the real API server, and what it knows of that server's schema."""

import pytest

from streamer.model.field_classes import CLASSES
from tests import builders as b
from tests.campaign.stalls import FAULTS
from tests.lab.control_plane import collection
from tests.lab.processes import jsonl, refusal, streamer, wait_for


def test_every_field_of_the_real_schema_is_in_a_class(plane):
    definitions = plane.call("GET", "/openapi/v2", headers={"Accept": "application/json"})["definitions"]
    for name, classes in CLASSES.items():
        fields = definitions[f"io.k8s.api.{name}"]["properties"].keys() - {"apiVersion", "kind", "metadata"}
        assert fields - classes.harmless - classes.doubt.keys() == set(), name
        assert classes.harmless - fields == set(), name


@pytest.mark.parametrize(("name", "said"), [("hardened", "violates PodSecurity"), ("hooked", "hooked.example.test")])
def test_a_dry_run_catches_what_the_model_cannot_and_creates_nothing(plane, write, cleanup, name, said):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"} if name == "hardened" else None
    plane.create(b.namespace(name, labels=labels))
    for hook in FAULTS["webhook"].obstacles(name) if name == "hooked" else ():
        plane.create(hook)
        cleanup.callback(plane.call, "DELETE", f"{collection(hook)}/{name}")
    flags = (
        "whatif",
        "--kubeconfig",
        plane.kubeconfig(),
        "-f",
        write("web.json", b.workload("Deployment", "web", name)),
    )
    assert streamer(*flags).stdout.startswith("Safe as far as placement goes")
    (found,) = wait_for(lambda: jsonl(*flags, "--server-dry-run", exits=(0, 1)), "admission to take it up", every=1)
    assert found["rule"] == "pods-not-created" and said in found["message"]
    assert plane.items(f"/api/v1/namespaces/{name}/pods") == []


def test_a_dry_run_that_passes_is_safe_and_one_without_the_right_says_so(plane, write):
    manifest = ("-f", write("db.json", b.workload("StatefulSet", "db")), "--server-dry-run")
    assert streamer("whatif", "--kubeconfig", plane.kubeconfig(), *manifest).stdout.startswith("Safe. ")
    assert "the right to create pods" in refusal("whatif", "--kubeconfig", plane.kubeconfig("nobody"), *manifest)
    assert plane.items("/api/v1/namespaces/shop/pods") == []
