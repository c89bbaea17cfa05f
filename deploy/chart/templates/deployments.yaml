{{- $name := include "streamer.name" . }}
{{- $kafka := .Values.kafka }}
{{- $roles := dict "run" 1 }}
{{- $log := "/var/lib/streamer/streamer.db" }}
{{- if $kafka.brokers }}
  {{- $roles = dict "watch" $kafka.watchers "detect" $kafka.detectors "deliver" (ternary 0 $kafka.deliverers (empty .Values.config.sinks)) }}
  {{- $log = printf "kafka://%s" (join "," $kafka.brokers) }}
  {{- if and $kafka.watchers (not .Values.cluster) }}
    {{- fail "cluster: a name is required with kafka.brokers, because it names the cluster's topics" }}
  {{- end }}
{{- end }}
{{- $openshift := ternary (.Capabilities.APIVersions.Has "security.openshift.io/v1") .Values.openshift (eq (toString .Values.openshift) "auto") }}
{{- range $role, $replicas := $roles }}
{{- if $replicas }}
{{- $watches := has $role (list "run" "watch") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}{{ if ne $role "run" }}-{{ $role }}{{ end }}
  {{- include "streamer.metadata" $ | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  {{- if $watches }}
  # A cluster's events have one writer. The new pod resumes where the old one stopped.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "streamer.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels:
        {{- include "streamer.selector" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      annotations:
        checksum/config: {{ toYaml $.Values.config | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ $watches }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- if and (eq $role "run") (not $openshift) }}
        fsGroup: 65532
        {{- end }}
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      affinity: {{ toJson $.Values.affinity }}
      tolerations: {{ toJson $.Values.tolerations }}
      containers:
        - name: streamer
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - {{ $role }}
            - --config=/etc/streamer/config/config.yaml
            - {{ printf "--log=%s" $log | quote }}
            {{- if and $watches $.Values.cluster }}
            - --cluster={{ $.Values.cluster }}
            {{- end }}
            - --listen=0.0.0.0:9090
            - --output=jsonl
          # So that `kubectl exec … streamer status` needs no flags.
          env:
            - {name: STREAMER_CONFIG, value: /etc/streamer/config/config.yaml}
            - {name: STREAMER_LOG, value: {{ $log | quote }}}
          {{- with $.Values.secretEnv }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ . | quote }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: health, containerPort: 9090}
            {{- if and $watches (include "streamer.auditPort" $) }}
            - {name: audit, containerPort: {{ include "streamer.auditPort" $ }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          resources: {{ toJson $.Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/streamer/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if eq $role "run" }}
            - {name: log, mountPath: /var/lib/streamer}
            {{- end }}
            {{- range $index, $secret := $.Values.secretFiles }}
            - {name: secret-{{ $index }}, mountPath: {{ printf "/etc/streamer/secrets/%s" $secret | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- if eq $role "run" }}
        - {name: log, persistentVolumeClaim: {claimName: {{ $name }}}}
        {{- end }}
        {{- range $index, $secret := $.Values.secretFiles }}
        - {name: secret-{{ $index }}, secret: {secretName: {{ $secret | quote }}}}
        {{- end }}
{{- end }}
{{- end }}
