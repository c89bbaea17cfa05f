# The least that lets Streamer name who made a change: the metadata of writes that can bear on placement.
# Use it with --audit-policy-file, or put its first three rules ahead of those in your own policy.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # A delete says in its body, which is small, whether it is a dry run.
  - level: Request
    verbs: [delete]
    resources:
      - {group: "", resources: [nodes, namespaces]}
      - {group: apps, resources: [daemonsets, deployments, statefulsets]}
  - level: Metadata
    verbs: [create, update, patch, delete]
    resources:
      - {group: "", resources: [nodes, nodes/status, namespaces]}
      - {group: apps, resources: [daemonsets, deployments, statefulsets]}
      - {group: config.openshift.io, resources: [schedulers]}
  # Bindings name no culprit. `replay --audit-log` measures clock skew by them.
  - level: Metadata
    verbs: [create]
    resources:
      - {group: "", resources: [pods, pods/binding]}
  - level: None
