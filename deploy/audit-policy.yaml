# What Streamer needs to prove who made a change. Use it with --audit-policy-file, or put its rules, all but the last,
# ahead of those in your own policy.
#
# RequestResponse puts whole objects into the audit log, the environment values of workloads among them. Streamer keeps
# only the resourceVersion. With Metadata in its place, a contested change gets candidates instead of a name.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  # A delete says in its body, which is small, whether it is a dry run.
  - level: Request
    verbs: [delete]
    resources:
      # generated: audited kinds
      - {group: config.openshift.io, resources: [schedulers]}
      - {group: "", resources: [nodes, namespaces, resourcequotas, limitranges]}
      - {group: apps, resources: [daemonsets, deployments, statefulsets]}
      - {group: policy, resources: [poddisruptionbudgets]}
      - {group: node.k8s.io, resources: [runtimeclasses]}
      - {group: batch, resources: [cronjobs]}
      - {group: karpenter.sh, resources: [nodepools]}
      - {group: scheduling.k8s.io, resources: [priorityclasses]}
      - {group: machineconfiguration.openshift.io, resources: [machineconfigpools]}
      - {group: machine.openshift.io, resources: [machinesets, machines]}
      # end
  # A kubelet's deletes only finish what somebody else began.
  - level: None
    userGroups: ["system:nodes"]
    verbs: [delete]
    resources:
      - {group: "", resources: [pods]}
  - level: Request
    verbs: [delete]
    resources:
      - {group: "", resources: [pods]}
  - level: Request
    verbs: [create]
    resources:
      - {group: "", resources: [pods/eviction]}
  # The heartbeats of kubelets are too many for their bodies to be logged.
  - level: Metadata
    userGroups: ["system:nodes"]
    verbs: [update, patch]
    resources:
      - {group: "", resources: [nodes/status]}
  # The response shows which version a write made.
  - level: RequestResponse
    verbs: [create, update, patch]
    resources:
      # generated: audited kinds and subresources
      - {group: config.openshift.io, resources: [schedulers]}
      - {group: "", resources: [nodes, nodes/status, namespaces, resourcequotas, limitranges]}
      - {group: apps, resources: [daemonsets, deployments, deployments/scale, statefulsets, statefulsets/scale]}
      - {group: policy, resources: [poddisruptionbudgets]}
      - {group: node.k8s.io, resources: [runtimeclasses]}
      - {group: batch, resources: [cronjobs]}
      - {group: karpenter.sh, resources: [nodepools]}
      - {group: scheduling.k8s.io, resources: [priorityclasses]}
      - {group: machineconfiguration.openshift.io, resources: [machineconfigpools]}
      - {group: machine.openshift.io, resources: [machinesets, machines]}
      # end
  # Bindings name no culprit. `replay --audit-log` measures clock skew by them.
  - level: Metadata
    verbs: [create]
    resources:
      - {group: "", resources: [pods, pods/binding]}
  # Only for the attempts that the policies of `policy export` refuse.
  - level: Metadata
    verbs: [create, update, patch]
    resources:
      - {group: batch, resources: [jobs]}
  - level: None
