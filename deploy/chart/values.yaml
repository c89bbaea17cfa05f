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

# With no brokers: one pod, with its log on this volume. The log drops its oldest history to stay within it.
# The claim outlives `helm uninstall`.
storage:
  size: 10Gi
  className: ""

# With brokers: watch, detect and deliver as separate Deployments.
# Detectors and deliverers serve every cluster on the brokers, so in a fleet most clusters set both to 0.
kafka:
  brokers: []  # host:port
  watchers: 1  # 2: one stands by on another node, and a disruption budget keeps one running
  detectors: 1
  deliverers: 1  # started only if config.sinks or config.heartbeat is set

# The console. It needs config.web.token. With brokers it shows every cluster on them, so one install is enough.
console:
  enabled: false
  ingress:
    host: ""  # setting it makes the Ingress
    className: ""
    tlsSecret: ""
    annotations: {}
  route:  # OpenShift's, with TLS at the router, or passed through if config.web.tls is set
    enabled: false
    host: ""

# Lets in only these peers, each list in the form of a NetworkPolicy's `from`. An empty list lets in nobody.
networkPolicy:
  enabled: false
  metricsFrom: [{namespaceSelector: {}}]
  consoleFrom: [{namespaceSelector: {}}]
  auditFrom: [{ipBlock: {cidr: 0.0.0.0/0}}, {ipBlock: {cidr: "::/0"}}]
  egress: []  # rules; with none, egress is not limited

# For workload identity, among other things.
serviceAccount:
  annotations: {}
  labels: {}
podAnnotations: {}
podLabels: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: []

# OpenShift assigns the volume's group itself, and refuses a pod that names one.
# `auto` asks the cluster, which `helm template` cannot do: set true when you render for OpenShift.
openshift: auto

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
# In place of those, for any of run, watch, detect, deliver and serve.
roleResources: {}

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

# The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false
  labels: {}
