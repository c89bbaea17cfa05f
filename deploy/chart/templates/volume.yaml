{{- if not .Values.kafka.brokers }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "streamer.name" . }}
  {{- include "streamer.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storage.className }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources: {requests: {storage: {{ .Values.storage.size }}}}
{{- end }}
