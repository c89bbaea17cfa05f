{{- $name := include "streamer.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  {{- include "streamer.metadata" . | nindent 2 }}
    {{- with .Values.serviceAccount.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}
  labels: {{- include "streamer.selector" . | nindent 4 }}
rules:
  # generated: required kinds
  - {apiGroups: [config.openshift.io], resources: [schedulers], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes, namespaces, pods], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets], verbs: [get, list, watch]}
  # end
  # Streamer works without these, and says what each would add.
  # generated: optional kinds
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims, resourcequotas, limitranges, events], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get, list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigpools], verbs: [get, list, watch]}
  - {apiGroups: [machine.openshift.io], resources: [machinesets, machines], verbs: [get, list, watch]}
  # end
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-{{ .Release.Namespace }}
  labels: {{- include "streamer.selector" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-{{ .Release.Namespace }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
