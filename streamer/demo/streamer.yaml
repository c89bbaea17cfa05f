# The policy of the recorded cluster. Its masters need none.
pools:
  - name: pci
    nodes: "zone=pci"
    taints: ["compliance=pci:NoSchedule"]
    allow: [{namespace: payments}]
