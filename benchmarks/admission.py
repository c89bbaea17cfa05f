"""What the policies of `policy export` add to the creation of a pod, on the real API server."""

import http.client
import json
import ssl
import statistics
import time

from benchmarks.measure import report
from tests import builders as b
from tests.lab.admission import apply_export
from tests.lab.control_plane import ControlPlane, token_of

_ROUNDS, _PODS = 5, 200


def admission(folder):
    """The pod is allowed and confined, so every test of the policy is made. Rounds with and without take turns."""
    pool = b.PCI | {"allow_daemonsets": [], "confine": [{"namespace": "payments"}]}
    (config := folder / "policy.yaml").write_text(json.dumps({"masters": "dedicated", "pools": [pool]}))
    pod = b.pod("", namespace="payments", selector={"zone": "pci"}, tolerations=[b.tolerate("compliance")])
    body = json.dumps(pod | {"metadata": {"generateName": "ledger-"}})
    headers = {"Authorization": f"Bearer {token_of('admin')}", "Content-Type": "application/json"}

    def creations():
        context = ssl.create_default_context(cafile=plane.folder / "ca.pem")
        connection = http.client.HTTPSConnection("127.0.0.1", plane.port, context=context)
        for _ in range(_PODS):
            began = time.perf_counter()
            connection.request("POST", "/api/v1/namespaces/payments/pods", body, headers)
            response = connection.getresponse()
            assert response.read() and response.status == 201
            yield (time.perf_counter() - began) * 1000

    with ControlPlane(folder / "plane", controllers=False) as plane:
        plane.create(b.namespace("payments"))
        for size in (10, 1000):
            plane.store(b.pci(f"pci-{n}") for n in range(size))
            without, enforced = [], []
            for _ in range(_ROUNDS):
                without += creations()
                apply_export(plane, config, "--enforce")
                enforced += creations()
                plane.shell("kubectl delete validatingadmissionpolicybindings --all")
                time.sleep(2)  # the server looks at its policies once a second
            before, after = statistics.median(without), statistics.median(enforced)
            detail = f"{after:.2f} against {before:.2f} ms"
            report(f"admission: added to a pod's creation, pool of {size:,}", after - before, "ms", detail, at_most=2)
