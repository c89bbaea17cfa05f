{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $ingress := list }}
{{- range $port, $from := dict "health" .metricsFrom "console" .consoleFrom "audit" .auditFrom }}
  {{- /* To Kubernetes, an empty `from` means everybody. */}}
  {{- if $from }}{{ $ingress = append $ingress (dict "from" $from "ports" (list (dict "port" $port))) }}{{ end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "streamer.name" $ }}
  {{- include "streamer.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "streamer.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress: {{ toJson $ingress }}
  egress: {{ toJson .egress }}
{{- end }}
{{- end }}
