"""The output of `policy export` on a real API server."""

import json
import urllib.error
import uuid

from tests import builders as b
from tests.lab.control_plane import collection
from tests.lab.processes import streamer, wait_for


def denial(plane, method, path, body, user="admin"):
    """Sends a request, and returns the message with which a policy denies it. Returns None if it is let through."""
    try:
        plane.call(method, path, body, user)
    except urllib.error.HTTPError as error:
        assert error.code == 422 and "ValidatingAdmissionPolicy" in error.msg, error.msg
        return error.msg
    return None


def denial_of(plane, obj):
    """As `denial`, for a dry run of the object's creation."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in ("uid", "creationTimestamp")}
    return denial(plane, "POST", f"{collection(obj)}?dryRun=All", obj | {"metadata": metadata})


def apply_export(plane, config, *flags):
    """Applies the export with kubectl, and waits until the server judges by it. Returns the export."""
    export, path = streamer("policy", "export", "--config", config, *flags).stdout, plane.folder / "export.yaml"
    path.write_text(export)
    plane.shell(f"kubectl apply -f {path}")
    wait_until_policies_are_in_force(plane)
    return export


def wait_until_policies_are_in_force(plane):
    """The server compiles its policies in the background. Once it obeys a later one, it has every change before."""
    mark, path = uuid.uuid4().hex, plane.folder / "mark.json"
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [pods]},
            "validations": [{"expression": f'!has(object.metadata.name) || object.metadata.name != "{mark}"'}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": mark, "validationActions": ["Deny"]},
    }
    shared = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": mark}}
    path.write_text(json.dumps(b.as_list(shared | {"kind": kind, "spec": spec} for kind, spec in specs.items())))
    plane.shell(f"kubectl apply -f {path}")
    wait_for(lambda: denial_of(plane, b.pod(mark, namespace="default")), "the policies to take effect")
    plane.shell(f"kubectl delete -f {path}")
