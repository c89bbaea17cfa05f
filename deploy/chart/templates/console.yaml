{{- if .Values.console.enabled }}
{{- $name := printf "%s-console" (include "streamer.name" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  {{- include "streamer.metadata" . | nindent 2 }}
spec:
  # `run` is not ready while it is blind, which is when its console is wanted.
  publishNotReadyAddresses: {{ empty .Values.kafka.brokers }}
  selector:
    {{- include "streamer.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ if .Values.kafka.brokers }}serve{{ else }}run{{ end }}
  ports: [{name: console, port: 8080, targetPort: console}]
{{- with .Values.console.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $name }}
  {{- include "streamer.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- if .tlsSecret }}
  tls: [{hosts: [{{ .host | quote }}], secretName: {{ .tlsSecret | quote }}}]
  {{- end }}
  rules:
    - host: {{ .host | quote }}
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: console}}}}]
{{- end }}
{{- end }}
{{- if .Values.console.route.enabled }}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: {{ $name }}
  {{- include "streamer.metadata" . | nindent 2 }}
spec:
  {{- with .Values.console.route.host }}
  host: {{ . | quote }}
  {{- end }}
  to: {kind: Service, name: {{ $name }}}
  port: {targetPort: console}
  tls: {termination: {{ if dig "web" "tls" "" .Values.config }}passthrough{{ else }}edge{{ end }}, insecureEdgeTerminationPolicy: Redirect}
{{- end }}
{{- end }}
