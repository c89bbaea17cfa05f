# The policy of the recorded cluster. Its masters need none.
pools:
  - name: pci
    nodes: "zone=pci"
    taints: ["compliance=pci:NoSchedule"]
    allow: [{namespace: payments}]
house_rules:
  - name: reports-away-from-payments
    pods: [{pod_labels: app=reports}]
    never_beside: [{namespace: payments}]
exceptions:
  - {rule: pod-on-master, namespace: shop, workload: "Job/*", reason: Migrations may run anywhere.}
silences:
  - {node: worker-1, until: "2099-01-01", reason: It is being rebuilt.}
