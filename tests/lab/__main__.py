"""`make lab`: a control plane and a broker to play with, until Ctrl-C."""

import contextlib
import shutil
import signal

from tests import builders
from tests.lab.broker import Broker
from tests.lab.control_plane import ControlPlane
from tests.lab.tools import LAB

shutil.rmtree(LAB / "run", ignore_errors=True)
with ControlPlane(LAB / "run/cluster") as plane, Broker(LAB / "run/kafka") as broker:
    plane.reset().make_openshift(builders.scheduler())
    print(
        f"""The lab is running: three masters, two workers, the namespace shop, and Kafka. In another terminal:

  export KUBECONFIG={plane.kubeconfig()} PATH={plane.bin}:$PATH
  .venv/bin/streamer run --log {LAB}/run/streamer.db --audit-log {plane.audit_log}
  .venv/bin/streamer run --log {broker.url}      # or on Kafka

and in a third, with the same export:

  kubectl taint node master-1 {builders.GUARD}-
  kubectl -n shop create deployment web --image=example.test/web --replicas=6

No kubelet runs, so deleting a pod takes --force. Ctrl-C stops the lab.""",
        flush=True,
    )
    with contextlib.suppress(KeyboardInterrupt):
        signal.pause()
