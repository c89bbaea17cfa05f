{{- define "streamer.name" -}}
{{- ternary .Release.Name (printf "%s-streamer" .Release.Name) (contains "streamer" .Release.Name) | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "streamer.selector" -}}
app.kubernetes.io/name: streamer
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{- define "streamer.metadata" -}}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "streamer.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The port of the audit webhook, if it is on. */}}
{{- define "streamer.auditPort" -}}
{{- dig "audit" "webhook" "listen" "" .Values.config | splitList ":" | last -}}
{{- end -}}
