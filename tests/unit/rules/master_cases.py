"""For the rules about masters and DaemonSets: cases that must fire, and near misses that must not."""

from tests.builders import (
    CONTROL_PLANE,
    EVERYTHING,
    GUARD,
    MASTER,
    WORKER,
    daemon_pod,
    daemonset,
    master,
    mirror_apiserver,
    namespace,
    node,
    pod,
    scheduler,
    term,
    tolerate,
    worker,
    workload,
)

M, W, OPENSHIFT, COMPACT = master(), worker(), scheduler(), scheduler(True)
BARE, CONVERGED = master("bare", []), master(taints=[], labels={WORKER: ""})
KUBEADM = node("master-0", {CONTROL_PLANE: ""}, [f"{CONTROL_PLANE}:NoSchedule"])
DNS, PLAIN = daemonset("dns", tolerations=[tolerate(MASTER)]), daemonset()
REPELLED = daemonset(terms=[term(f"{MASTER} DoesNotExist")])
FOREIGN, GPU = master(taints=[GUARD, "team=a:NoSchedule"]), worker(taints=["gpu=yes:NoSchedule"])
SSD, DEFAULT_SSD = worker(labels={"disk": "ssd"}), scheduler(default="disk=ssd")
CRITICAL = {"priorityClassName": "system-node-critical"}

# rule → case → (the severity, or None for a near miss; the cluster; any settings)
CASES = {
    "master-taint-missing": {
        "OpenShift says dedicated": ("critical", [OPENSHIFT, BARE]),
        "a peer is guarded": ("critical", [M, BARE, W]),
        "CriticalAddonsOnly guards a peer": (
            "critical",
            [master(taints=["CriticalAddonsOnly=true:NoExecute"]), BARE, W],
        ),
        "only its mirror pod shows it is one": ("critical", [M, W, node("x"), mirror_apiserver("x")]),
        "a soft taint is no guard": ("critical", [OPENSHIFT, master(taints=[f"{MASTER}:PreferNoSchedule"])]),
        "CriticalAddonsOnly is no guard on OpenShift": (
            "critical",
            [OPENSHIFT, master(taints=["CriticalAddonsOnly:NoSchedule"])],
        ),
        "k3s never had one": (None, [BARE, W]),
        "only masters": (None, [M, BARE]),
        "also a worker": (None, [master("m"), CONVERGED, W]),
        "schedulable on purpose": (None, [COMPACT, CONVERGED]),
        "hosted": (None, [OPENSHIFT, W]),
    },
    "pod-on-master": {
        "an ordinary pod": ("critical", [M, pod("p", "master-0")]),
        "tolerates only NoExecute": (
            "critical",
            [M, pod("p", "master-0", tolerations=[{"operator": "Exists", "effect": "NoExecute"}])],
        ),
        "oc debug": (
            "info",
            [M, pod("p", "master-0", annotations={"debug.openshift.io/source-resource": "nodes/master-0"})],
        ),
        "names another guard key": (None, [M, pod("p", "master-0", tolerations=[tolerate(CONTROL_PLANE)])]),
        "has finished": (None, [M, pod("p", "master-0", phase="Succeeded")]),
        "a mirror pod": (None, [M, mirror_apiserver("master-0")]),
        "a schedulable master": (None, [COMPACT, CONVERGED, pod("p", "master-0")]),
    },
    "blanket-toleration-on-master": {
        "tolerates everything": ("warning", [M, W, pod("p", "master-0", tolerations=EVERYTHING)]),
        "kubectl debug": ("info", [M, W, pod("node-debugger-m-x", "master-0", tolerations=EVERYTHING)]),
        "asked for a master": (None, [M, W, pod("p", "master-0", tolerations=EVERYTHING, selector={MASTER: ""})]),
        "a platform pod": (None, [M, W, pod("p", "master-0", "openshift-etcd", tolerations=EVERYTHING)]),
        "a DaemonSet's": (None, [M, W, agent := daemonset(tolerations=EVERYTHING), daemon_pod(agent, "master-0")]),
        "of a DaemonSet that does not exist": ("warning", [M, W, daemon_pod(agent, "master-0")]),
    },
    "masters-schedulable-drift": {
        "worker label when false": ("warning", [OPENSHIFT, master(labels={WORKER: ""})]),
        "no worker label when true": ("warning", [COMPACT, BARE]),
        "guard when true": ("warning", [COMPACT, master(labels={WORKER: ""})]),
        "in step": (None, [COMPACT, CONVERGED]),
        "not OpenShift": (None, [master(labels={WORKER: ""})]),
    },
    "master-taint-foreign": {
        "shuts out DNS": ("critical", [FOREIGN, DNS]),
        "on OpenShift, even if harmless so far": ("warning", [OPENSHIFT, FOREIGN]),
        "elsewhere, harmless": (None, [FOREIGN, PLAIN, daemonset("all", tolerations=EVERYTHING)]),
        "etcd's": (None, [OPENSHIFT, master(taints=[GUARD, "node-role.kubernetes.io/etcd=true:NoExecute"]), DNS]),
        "transient": (None, [OPENSHIFT, master(taints=[GUARD, "node.cilium.io/agent-not-ready:NoSchedule"]), DNS]),
    },
    "control-plane-label-missing": {
        "the old label only": ("info", [node("m", {MASTER: ""}, [GUARD])]),
        "no role label": ("warning", [node("m"), mirror_apiserver("m")]),
        "kubelet 1.19": (None, [node("m", {MASTER: ""}, [GUARD], kubelet="v1.19.16")]),
        "RKE's spelling": (None, [node("m", {"node-role.kubernetes.io/controlplane": "true"})]),
    },
    "role-key-mismatch": {
        "tolerates the old key": ("warning", [KUBEADM, DNS]),
        "selects the other value": (
            "warning",
            [KUBEADM, daemonset(selector={CONTROL_PLANE: "true"}, tolerations=EVERYTHING)],
        ),
        "a Pending pod": ("warning", [KUBEADM, W, pod("p", selector={MASTER: ""}, tolerations=[tolerate(MASTER)])]),
        "a pod that fits a worker": (None, [KUBEADM, W, pod("p", tolerations=[tolerate(MASTER)])]),
        "names no role": (None, [KUBEADM, PLAIN]),
        "would not fit anyway": (None, [KUBEADM, daemonset(selector={"disk": "ssd"}, tolerations=[tolerate(MASTER)])]),
    },
    "daemonset-misses-converged-node": {
        "runs nowhere": ("critical", [COMPACT, CONVERGED, REPELLED]),
        "masters only": ("critical", [BARE, REPELLED]),
        "runs on a worker": ("warning", [COMPACT, CONVERGED, W, REPELLED]),
        "a second term accepts workers": (
            None,
            [COMPACT, CONVERGED, daemonset(terms=[term(f"{MASTER} DoesNotExist"), term(f"{WORKER} Exists")])],
        ),
        "a dedicated master": (None, [OPENSHIFT, M, REPELLED]),
        "being deleted": (
            None,
            [BARE, daemonset(terms=[term(f"{MASTER} DoesNotExist")], deleted="2026-06-01T00:00:00Z")],
        ),
    },
    "daemonset-blocked-by-taint": {
        "node-critical": ("info", [GPU, daemonset(**CRITICAL)]),
        "still has a pod": ("info", [GPU, PLAIN, daemon_pod(PLAIN, "worker-0")]),
        "the value misses": ("warning", [GPU, daemonset(tolerations=[{"key": "gpu", "value": "true"}])]),
        "the network plugin": (
            "critical",
            [worker(taints=["gpu:NoSchedule"], ready=False), daemonset(hostNetwork=True, **CRITICAL)],
        ),
        "has no claim": (None, [GPU, PLAIN]),
        "its selector fails too": (None, [GPU, daemonset(selector={"disk": "ssd"}, **CRITICAL)]),
        "a reboot": (None, [worker(taints=["node.kubernetes.io/unreachable:NoSchedule"]), daemonset(**CRITICAL)]),
    },
    "daemonset-pod-missing": {
        "none at all": ("warning", [W, PLAIN]),
        "Pending": ("warning", [W, PLAIN, daemon_pod(PLAIN, "worker-0", bound=False, why="Insufficient cpu")]),
        "its predecessor's": ("warning", [W, PLAIN, daemon_pod(daemonset(uid="old"), "worker-0")]),
        "running": (None, [W, PLAIN, daemon_pod(PLAIN, "worker-0")]),
        "cordoned": (None, [worker(cordoned=True), PLAIN]),
        "not Ready": (None, [worker(ready=False), PLAIN]),
        "the default selector explains it": (None, [DEFAULT_SSD, W, PLAIN]),
        "the namespace narrows it on OpenShift": (None, [OPENSHIFT, namespace(openshift="disk=ssd"), W, PLAIN]),
    },
    "default-selector-conflict": {
        "a stranded pod": (
            "warning",
            [DEFAULT_SSD, SSD, worker("east", labels={"zone": "e"}), pod("p", selector={"disk": "ssd", "zone": "e"})],
        ),
        "a refused template": (
            "warning",
            [namespace(upstream="disk=ssd"), workload("StatefulSet", "db", selector={"disk": "hdd"})],
        ),
        "a DaemonSet outside the default": ("warning", [DEFAULT_SSD, W, PLAIN]),
        "an exempt namespace": (
            None,
            [DEFAULT_SSD, namespace(openshift=""), W, workload("Deployment", "d", selector={"disk": "hdd"})],
        ),
        "OpenShift's annotation elsewhere": (
            None,
            [namespace(openshift="disk=ssd"), workload("Deployment", "d", selector={"disk": "hdd"})],
        ),
        "a typo of its own": (None, [DEFAULT_SSD, SSD, pod("p", selector={"disk": "ssd", "zoen": "e"})]),
        "a running pod": (None, [DEFAULT_SSD, W, pod("p", "worker-0", selector={"disk": "ssd"})]),
    },
    "pod-fits-no-node": {
        "only guarded masters": ("warning", [M, pod("p")]),
        "asks for a master": ("warning", [M, W, pod("p", selector={MASTER: ""})]),
        "asks for one in a hosted cluster": ("warning", [W, pod("p", terms=[term("kubernetes.io/role In master")])]),
        "may await an autoscaler": (None, [M, W, pod("p", selector={"gpu": "yes"})]),
        "a spelling explains it": (None, [KUBEADM, pod("p", tolerations=[tolerate(MASTER)])]),
        "the node is only rebooting": (None, [master(taints=["node.kubernetes.io/not-ready:NoSchedule"]), pod("p")]),
    },
}
