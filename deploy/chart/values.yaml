# The cluster's name in records and topics. Required with Kafka; otherwise it defaults to "default".
cluster: ""

# No image is published: build docker/Dockerfile and push it to a registry of your own.
image:
  repository: streamer
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Streamer's configuration file (docs/configuration.md). Refer to secrets; do not put them here.
config: {}
# Existing Secrets whose keys become environment variables, for ${NAME}.
secretEnv: []
# Existing Secrets to mount at /etc/streamer/secrets/NAME, for ${file:PATH} and certificates.
secretFiles: []

# With no brokers: one pod, with its log on this volume. The claim outlives `helm uninstall`.
storage:
  size: 10Gi
  className: ""

# With brokers: watch, detect and deliver as separate Deployments.
# Detectors and deliverers serve every cluster on the brokers, so in a fleet most clusters set both to 0.
kafka:
  brokers: []  # host:port
  watchers: 1
  detectors: 1
  deliverers: 1  # started only if config.sinks is set

# OpenShift assigns the volume's group itself, and refuses a pod that names one.
# `auto` asks the cluster, which `helm template` cannot do: set true when you render for OpenShift.
openshift: auto

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

priorityClassName: ""
nodeSelector: {}
# Workers are preferred and masters allowed, so that Streamer runs on a cluster with no workers.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - {key: node-role.kubernetes.io/master, operator: DoesNotExist}
            - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
            - {key: node-role.kubernetes.io/controlplane, operator: DoesNotExist}
# The first toleration that matches a taint decides.
tolerations:
  # Leave a failed node soon.
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  - {key: node.kubernetes.io/out-of-service, operator: Exists, effect: NoExecute, tolerationSeconds: 0}
  # Named, so that Streamer on a master is no violation of its own rules.
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/controlplane, operator: Exists}
  # Do not be evicted by the very taint that needs reporting.
  - {operator: Exists, effect: NoExecute}

# Both need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  alerts: false
  labels: {}
