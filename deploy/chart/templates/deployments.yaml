{{- $name := include "streamer.name" . }}
{{- $kafka := .Values.kafka }}
{{- $roles := dict "run" 1 }}
{{- $log := "/var/lib/streamer/streamer.db" }}
{{- if $kafka.brokers }}
  {{- $roles = dict "watch" $kafka.watchers "detect" $kafka.detectors "deliver" (ternary 0 $kafka.deliverers (empty (or .Values.config.sinks .Values.config.heartbeat))) }}
  {{- $_ := set $roles "serve" (ternary 1 0 .Values.console.enabled) }}
  {{- $log = printf "kafka://%s" (join "," $kafka.brokers) }}
  {{- if and $kafka.watchers (not .Values.cluster) }}
    {{- fail "cluster: a name is required with kafka.brokers, because it names the cluster's topics" }}
  {{- end }}
{{- end }}
{{- if and .Values.console.enabled (not (dig "web" "token" "" .Values.config)) }}
  {{- fail "config.web.token: the console needs one, such as ${WEB_TOKEN} from secretEnv" }}
{{- end }}
{{- $openshift := ternary (.Capabilities.APIVersions.Has "security.openshift.io/v1") .Values.openshift (eq (toString .Values.openshift) "auto") }}
{{- range $role, $replicas := $roles }}
{{- if $replicas }}
{{- $watches := has $role (list "run" "watch") }}
{{- $standby := and (eq $role "watch") (gt (int $replicas) 1) }}
{{- $console := and $.Values.console.enabled (has $role (list "run" "serve")) }}
{{- $selector := merge (dict "app.kubernetes.io/component" $role) (include "streamer.selector" $ | fromYaml) }}
{{- $affinity := deepCopy ($.Values.affinity | default dict) }}
{{- if $standby }}
  {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $selector) }}
  {{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
  {{- $terms := append (dig "podAntiAffinity" $required list $affinity) $apart }}
  {{- $affinity = mergeOverwrite $affinity (dict "podAntiAffinity" (dict $required $terms)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-watch
  {{- include "streamer.metadata" $ | nindent 2 }}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ toJson $selector }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}{{ if ne $role "run" }}-{{ $role }}{{ end }}
  {{- include "streamer.metadata" $ | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  {{- if $standby }}
  # No surge: a third pod might find no node of its own.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- else if $watches }}
  # A cluster's events have one writer. The new pod resumes where the old one stopped.
  strategy: {type: Recreate}
  {{- end }}
  selector: {matchLabels: {{ toJson $selector }}}
  template:
    metadata:
      labels: {{ toJson (merge (deepCopy $selector) $.Values.podLabels) }}
      # Every other key is taken up without a restart.
      annotations: {{ toJson (merge (dict "checksum/config" (pick $.Values.config "log" "audit" | toYaml | sha256sum)) $.Values.podAnnotations) }}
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
      affinity: {{ toJson $affinity }}
      tolerations: {{ toJson $.Values.tolerations }}
      containers:
        - name: streamer
          image: {{ printf "%s:%s" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - {{ $role }}
            - --config=/etc/streamer/config/config.yaml
            {{- if ne $role "serve" }}
            - {{ printf "--log=%s" $log | quote }}
            - --listen=:9090
            {{- end }}
            {{- if and $watches $.Values.cluster }}
            - --cluster={{ $.Values.cluster }}
            {{- end }}
            {{- if $standby }}
            - --standby
            {{- end }}
            {{- if $console }}
            - --web=:8080
            {{- end }}
            - --output=jsonl
          # So that `kubectl exec … streamer status` needs no flags.
          env:
            - {name: STREAMER_CONFIG, value: /etc/streamer/config/config.yaml}
            - {name: STREAMER_LOG, value: {{ $log | quote }}}
            {{- range $.Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- with $.Values.secretEnv }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ . | quote }}}
            {{- end }}
          {{- end }}
          ports:
            {{- if ne $role "serve" }}
            - {name: health, containerPort: 9090}
            {{- end }}
            {{- if $console }}
            - {name: console, containerPort: 8080}
            {{- end }}
            {{- if and $watches (include "streamer.auditPort" $) }}
            - {name: audit, containerPort: {{ include "streamer.auditPort" $ }}}
            {{- end }}
          {{- if eq $role "serve" }}
          readinessProbe:
            tcpSocket: {port: console}
          {{- else }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
          {{- end }}
          resources: {{ toJson (get $.Values.roleResources $role | default $.Values.resources) }}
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
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range $.Values.extraContainers }}
        - {{ toJson . }}
        {{- end }}
      volumes:
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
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
