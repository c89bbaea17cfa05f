{{- $name := include "streamer.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  {{- include "streamer.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector: {{- include "streamer.selector" . | nindent 4 }}
  ports: [{name: health, port: 9090, targetPort: health}]
{{- with include "streamer.auditPort" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-audit
  {{- include "streamer.metadata" $ | nindent 2 }}
spec:
  selector:
    {{- include "streamer.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ if $.Values.kafka.brokers }}watch{{ else }}run{{ end }}
  ports: [{name: audit, port: {{ . }}, targetPort: audit}]
{{- end }}
