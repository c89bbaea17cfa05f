"""The output of `policy export` on a real API server."""

import json
import urllib.error
import uuid

import yaml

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
    # The server compiles its policies in the background. Once it obeys one that came later, it has the others too.
    mark = uuid.uuid4().hex
    _, _, policy, binding, *_ = yaml.safe_load_all(export)
    policy["spec"]["validations"] = [{"expression": f'object.metadata.name != "{mark}"'}]
    binding["spec"] = {"policyName": "mark", "validationActions": ["Deny"]}
    path.write_text(json.dumps(b.as_list(each | {"metadata": {"name": "mark"}} for each in (policy, binding))))
    plane.shell(f"kubectl apply -f {path}")
    wait_for(lambda: denial_of(plane, b.pod(mark, namespace="default")), "the policies to take effect")
    plane.shell(f"kubectl delete -f {path}")
    return export
