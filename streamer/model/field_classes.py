"""The one table of what each field of the objects that we read means for an answer.

A field is *modelled*, has *no bearing* on where a pod can run, or is a reason for *doubt*: a change that depends on it
is not proved. A test walks the real API server's schema, and fails on a field that is in no class. A template's field
that is in none, as from a newer Kubernetes, is a reason for doubt too.
"""

from collections.abc import Iterable
from typing import NamedTuple


class Classes(NamedTuple):
    modelled: str
    no_bearing: str
    doubt: dict[str, str] = {}  # noqa: RUF012 - each with what it stands for

    @property
    def harmless(self) -> set[str]:
        return {*self.modelled.split(), *self.no_bearing.split()}


_DISKS = "awsElasticBlockStore azureDisk cinder fc flocker gcePersistentDisk iscsi photonPersistentDisk portworxVolume "
_DISKS += "rbd scaleIO storageos vsphereVolume"
_SHARES = "azureFile cephfs csi flexVolume glusterfs hostPath nfs quobyte"
_GANGS = "gang scheduling"
_FEATURES = "the features that a node declares"
# By the name of the type in the API's schema.
CLASSES = {
    "core.v1.PodSpec": Classes(
        "affinity containers hostNetwork initContainers nodeName nodeSelector overhead preemptionPolicy priority "
        "priorityClassName resources runtimeClassName tolerations topologySpreadConstraints volumes",
        "activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers "
        "hostAliases hostIPC hostPID hostname hostnameOverride imagePullSecrets os readinessGates restartPolicy "
        "securityContext serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain "
        "terminationGracePeriodSeconds",
        {
            "resourceClaims": "device claims",
            "schedulerName": "other schedulers",
            "schedulingGates": "scheduling gates",
            "hostUsers": _FEATURES,
            "workloadRef": _GANGS,
            "schedulingGroup": _GANGS,
        },
    ),
    "core.v1.Container": Classes(
        "ports resources restartPolicy",
        "args command env envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe resizePolicy "
        "securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty "
        "volumeDevices volumeMounts workingDir",
        {"restartPolicyRules": _FEATURES},
    ),
    "core.v1.Volume": Classes(
        "emptyDir persistentVolumeClaim",
        f"configMap downwardAPI gitRepo image name projected secret {_SHARES}",
        {"ephemeral": "ephemeral volumes", **dict.fromkeys(_DISKS.split(), "disks that a pod names without a claim")},
    ),
    "core.v1.NodeSpec": Classes("taints unschedulable", "configSource externalID podCIDR podCIDRs providerID"),
    "core.v1.NodeStatus": Classes(
        "allocatable conditions nodeInfo",
        "addresses capacity config daemonEndpoints images phase volumesAttached volumesInUse",
        dict.fromkeys(("declaredFeatures", "features", "runtimeHandlers"), _FEATURES),
    ),
    "core.v1.NamespaceSpec": Classes("", "finalizers"),
    "apps.v1.DeploymentSpec": Classes(
        "paused replicas strategy template", "minReadySeconds progressDeadlineSeconds revisionHistoryLimit selector"
    ),
    "apps.v1.StatefulSetSpec": Classes(
        "ordinals podManagementPolicy replicas template updateStrategy volumeClaimTemplates",
        "minReadySeconds persistentVolumeClaimRetentionPolicy revisionHistoryLimit selector serviceName",
    ),
    "apps.v1.DaemonSetSpec": Classes("template updateStrategy", "minReadySeconds revisionHistoryLimit selector"),
    "batch.v1.CronJobSpec": Classes(
        "jobTemplate suspend",
        "concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds successfulJobsHistoryLimit timeZone",
    ),
    "policy.v1.PodDisruptionBudgetSpec": Classes("maxUnavailable minAvailable selector unhealthyPodEvictionPolicy", ""),
    "core.v1.PersistentVolumeClaimSpec": Classes(
        "accessModes storageClassName volumeName",
        "dataSource dataSourceRef selector volumeAttributesClassName volumeMode",
        {"resources": "limits on storage"},
    ),
    "core.v1.PersistentVolumeSpec": Classes(
        "nodeAffinity",
        f"accessModes capacity claimRef local mountOptions persistentVolumeReclaimPolicy storageClassName "
        f"volumeAttributesClassName volumeMode {_DISKS} {_SHARES}",
    ),
    "node.v1.RuntimeClass": Classes("overhead scheduling", "handler"),
    "core.v1.ResourceQuotaSpec": Classes("hard", "", dict.fromkeys(("scopes", "scopeSelector"), "quotas with a scope")),
    "core.v1.LimitRangeItem": Classes(
        "default defaultRequest max min type", "", {"maxLimitRequestRatio": "a LimitRange's ratios and limits on pods"}
    ),
    "scheduling.v1.PriorityClass": Classes("globalDefault preemptionPolicy value", "description"),
    "storage.v1.StorageClass": Classes(
        "allowedTopologies provisioner volumeBindingMode", "allowVolumeExpansion mountOptions parameters reclaimPolicy"
    ),
}
_HARMLESS = {name: classes.harmless for name, classes in CLASSES.items()}


def doubtful(type_: str, fields: Iterable[str]) -> set[str]:
    return set(fields) - _HARMLESS[type_]


def not_modelled() -> list[str]:
    """Lists what the fields that are a reason for doubt stand for."""
    return list(dict.fromkeys(what for classes in CLASSES.values() for what in classes.doubt.values()))
