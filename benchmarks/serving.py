"""A real kube-apiserver under load. Pods go straight into its etcd, the one way to make them fast enough."""

import itertools
import os
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager

from benchmarks import objects
from benchmarks.cluster import Cluster
from benchmarks.protobuf import Protobuf
from tests import builders as b
from tests.lab import tools
from tests.lab.control_plane import ControlPlane

RATE = 1000


def apply(plane, events):
    plane.store_raw(
        (b"/registry/pods/%b/%b" % (pod.namespace, pod.name), None if type_ == b"DELETED" else pod.body)
        for type_, pod in events
    )


def paced(plane, events, rate=RATE, burst=50):
    """Returns the rate that was reached."""
    began, sent = time.monotonic(), 0
    while part := list(itertools.islice(events, burst)):
        time.sleep(max(began + sent / rate - time.monotonic(), 0))
        apply(plane, part)
        sent += len(part)
    return sent / (time.monotonic() - began)


@contextmanager
def serving(*size, cached=False, pods=objects.pod):
    """Unless `cached` is set, pods have no watch cache, which would be the server's second copy of them all.

    The other kinds keep theirs, as in any real cluster. Without one, a quiet kind gets no bookmarks, and each renewal
    of its watch makes etcd read through every change to a pod since the first list.
    """
    with ExitStack() as stack:
        in_memory = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))  # the disk is left to the log
        plane = ControlPlane(in_memory, controllers=False, flags=[] if cached else ["--watch-cache-sizes=pods#0"])
        # By default Go would collect so often that the server could not keep up with the load.
        plane.apiserver.env = os.environ | {"GOGC": "400"}
        plane.etcd.command[0] = str(tools.current_etcd())
        stack.enter_context(plane)
        plane.make_openshift(b.scheduler())
        cluster = Cluster(*size, encode=Protobuf(plane, pods).pod)
        plane.store(cluster.all_but_pods())
        apply(plane, ((b"ADDED", pod) for pod in cluster.pods()))
        yield plane, cluster


def ask(log, query, *values):
    with closing(sqlite3.connect(log)) as db:
        return db.execute(query, values).fetchone()[0]
