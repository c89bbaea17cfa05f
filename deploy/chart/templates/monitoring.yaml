{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "streamer.name" . }}
  {{- include "streamer.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "streamer.selector" . | nindent 6 }}
  endpoints: [{port: health, path: /metrics}]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "streamer.name" . }}
  {{- include "streamer.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "streamer.name" . }}-dashboard
  {{- include "streamer.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  streamer.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
