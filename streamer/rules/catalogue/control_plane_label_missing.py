"""A master lacks the control-plane label.

Since Kubernetes 1.20 workloads select masters by `node-role.kubernetes.io/control-plane`. Labels are set only when a
Node object is created, so upgraded clusters (OpenShift installed before 4.12, for one) never get it. A missing
control-plane *taint* is no violation: OpenShift never sets it, and adding it shuts out DNS.

Severity: info; warning if the master has no role label at all.

Remedy: add the label, and only the label.
"""

import re

from msgspec.structs import replace

from streamer.model.differences import label_aspects
from streamer.model.violations import Cause
from streamer.policy.nodes import NodeFacts
from streamer.policy.roles import CONTROL_PLANE, MASTER, RKE_CONTROL_PLANE, ROLE_KEYS, role_labels
from streamer.rules import remedies
from streamer.rules.api import Check, Cluster, Finding, OnMasters, Scope


class Unlabelled(OnMasters, Check[NodeFacts]):
    scope = Scope.NODE
    needs = ("Node",)
    may_be_deliberate = True

    def holds(self, cluster: Cluster, master: NodeFacts) -> bool:
        if CONTROL_PLANE in master.node.labels or RKE_CONTROL_PLANE in master.node.labels:
            return False
        version = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})", master.node.kubelet)
        return version is not None and (int(version[1]), int(version[2])) >= (1, 20)

    def cause(self, cluster: Cluster, master: NodeFacts) -> Cause | None:
        return cluster.change(master.node, "kubelet", *label_aspects(ROLE_KEYS))

    def describe(self, cluster: Cluster, master: NodeFacts) -> Finding:
        node = master.node
        bare = not role_labels(master.node)
        # Copy the peers' labels, values included: a selector for "true" does not match "".
        peers = {key: peer.node.labels[key] for peer in cluster.masters() for key in role_labels(peer.node)}
        labels = {key: value for key, value in peers.items() if key not in node.labels and (bare or key != MASTER)}
        if CONTROL_PLANE not in labels and RKE_CONTROL_PLANE not in labels:
            labels[CONTROL_PLANE] = node.labels.get(MASTER, "")
        after = replace(master, node=replace(node, labels=node.labels | labels))
        what = (
            "has no role label, and only its kube-apiserver pod shows what it is" if bare else f"lacks {CONTROL_PLANE}"
        )
        return Finding(
            "warning" if bare else "info",
            "Masters have no role label" if bare else f"Masters lack the label {CONTROL_PLANE}",
            f"Master {master.name} (kubelet {node.kubelet}) {what}, so pods that select masters by that label miss it.",
            remedies.steps(*remedies.keep_daemonsets(cluster, master, after), remedies.label(master, labels)),
            group=("no role label",) if bare else (),
        )
