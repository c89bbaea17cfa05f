apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "streamer.name" . }}
  {{- include "streamer.metadata" . | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
