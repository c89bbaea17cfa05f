"""What can stand in the way of a drain or of a release. Each takes the trial, and puts itself into its cluster."""

import json

from tests import builders as b
from tests.lab.processes import wait_for

_SHOP = "/api/v1/namespaces/shop"


def nothing(trial, app):
    pass


def a_budget_with_no_number(trial, app):
    trial.plane.create(b.budget(app, name=f"{app}-silent"))


def another_budget(trial, app):
    """If the workload has one already, the API evicts none of its pods."""
    limits = trial.rng.choice([{"maxUnavailable": 0}, {"minAvailable": "100%"}, {"maxUnavailable": "50%"}])
    trial.plane.create(b.budget(app, name=f"{app}-other", **limits))


def a_finished_job_under_a_budget(trial, app):
    job = b.workload("Job", f"{app}-migration", restartPolicy="Never") | {"apiVersion": "batch/v1"}
    del job["spec"]["selector"]
    pod = b.pod(f"{app}-migration-1", "n0", phase="Succeeded", owner=trial.plane.create(job), labels={"app": app})
    pod["metadata"]["ownerReferences"][0]["apiVersion"] = "batch/v1"
    trial.plane.store([pod])
    if not any(obj["kind"] == "PodDisruptionBudget" and obj["metadata"]["name"] == app for obj in trial.made):
        trial.plane.create(b.budget(app, maxUnavailable=1))


def a_quota(trial, app):
    trial.plane.create(b.quota({"pods": str(len(trial.states()) + trial.rng.choice([-1, 0, 1, 1]))}))
    wait_for(lambda: all(each["status"] for each in trial.plane.items(f"{_SHOP}/resourcequotas")))


def a_limit_range(trial, app):
    limits = trial.rng.choice([{"defaultRequest": {"cpu": "5"}}, {"min": {"cpu": "400m"}}, {"max": {"cpu": "1"}}])
    trial.plane.create(b.limit_range(**limits))


def a_namespace_that_permits_few_tolerations(trial, app):
    permitted = [b.tolerate(f"node.kubernetes.io/{key}") for key in ("not-ready", "unreachable", "memory-pressure")]
    annotations = {"scheduler.alpha.kubernetes.io/tolerationsWhitelist": json.dumps(permitted)}
    trial.plane.call("PATCH", _SHOP, {"metadata": {"annotations": annotations}})
    trial.template["tolerations"] = trial.rng.choice([[], [b.tolerate("gpu")]])


def a_class_that_does_not_exist(trial, app):
    trial.template["priorityClassName"] = "misspelt"


def _mount_a_disk(trial, app, modes):
    volume, claim = b.disk(f"{app}-shared", "a")
    for obj in (volume, claim):
        obj["spec"]["accessModes"] = modes
    trial.plane.create(volume, claim)
    trial.template["volumes"] = b.pod_spec(claims=[f"{app}-shared"])["volumes"]


def a_volume_for_one_pod(trial, app):
    _mount_a_disk(trial, app, ["ReadWriteOncePod"])


def a_claim_that_is_being_deleted(trial, app):
    _mount_a_disk(trial, app, ["ReadWriteMany"])
    trial.plane.call("DELETE", f"{_SHOP}/persistentvolumeclaims/{app}-shared")  # its finalizer keeps it


_OF_ADMISSION = (a_quota, a_limit_range)
OF_DRAINS = (*[nothing] * 4, *_OF_ADMISSION, a_budget_with_no_number, another_budget, a_finished_job_under_a_budget)
OF_RELEASES = (
    *[nothing] * 5,
    *_OF_ADMISSION,
    a_namespace_that_permits_few_tolerations,
    a_class_that_does_not_exist,
    a_volume_for_one_pod,
    a_claim_that_is_being_deleted,
)
