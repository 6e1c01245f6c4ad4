{{/*
Objects have fixed names, whatever the release is called: a second release then fails to install,
instead of becoming a second allocator for the same devices.
*/}}
{{- define "npugate.labels" -}}
app.kubernetes.io/name: npugate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "npugate.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "npugate.labels" (first .) | nindent 2 }}
{{- end }}

{{/* Takes a role. */}}
{{- define "npugate.selector" -}}
app.kubernetes.io/name: npugate
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "npugate.roles" -}}
admission{{ if .Values.scheduler.enabled }} scheduler{{ end }}
{{- end }}

{{- define "npugate.schedulerName" -}}
{{- $other := .Values.policy.allocateFor | default (list "hami-scheduler") | first }}
{{- .Values.scheduler.name | default (ternary "npugate" $other .Values.scheduler.enabled) }}
{{- end }}

{{/* The Deployment's spec up to its containers. Takes (list $ ROLE ANNOTATIONS). */}}
{{- define "npugate.deploymentSpec" -}}
{{- $root := first . }}
{{- $role := index . 1 }}
{{- $values := get $root.Values $role -}}
replicas: {{ $values.replicas }}
strategy:
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
selector:
  matchLabels:
    {{- include "npugate.selector" $role | nindent 4 }}
template:
  metadata:
    labels:
      {{- include "npugate.labels" $root | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
      # These pods must start while no webhook answers.
      hami.io/webhook: ignore
    {{- with merge (index . 2) $root.Values.podAnnotations }}
    annotations:
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    serviceAccountName: npugate-{{ $role }}
    enableServiceLinks: false
    {{- with $root.Values.priorityClassName }}
    priorityClassName: {{ . | quote }}
    {{- end }}
    {{- with $root.Values.image.pullSecrets }}
    imagePullSecrets: {{ toJson . }}
    {{- end }}
    {{- range $key := list "nodeSelector" "tolerations" "affinity" }}
    {{- with get $values $key }}
    {{ $key }}: {{ toJson . }}
    {{- end }}
    {{- end }}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      fsGroup: 65532
      seccompProfile: {type: RuntimeDefault}
    topologySpreadConstraints:
      {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
      - topologyKey: {{ . }}
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            {{- include "npugate.selector" $role | nindent 12 }}
      {{- end }}
{{- end }}

{{- define "npugate.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "npugate.image" -}}
{{- with .Values.image }}
{{- $repository := required "image.repository is not set. No image is published: build the Dockerfile, push it to your registry, and pass --set image.repository=REGISTRY/npugate" .repository -}}
image: {{ ternary (printf "%s@%s" $repository .digest) (printf "%s:%s" $repository (.tag | default $.Chart.AppVersion)) (not (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{ include "npugate.containerSecurity" . }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* What the containers of both roles share. */}}
{{- define "npugate.container" -}}
{{ include "npugate.image" . }}
startupProbe:
  httpGet: {path: /healthz, port: status}
  periodSeconds: 2
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: status}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: status}
  periodSeconds: 2
  timeoutSeconds: 2
{{- end }}

{{- define "npugate.args" -}}
- --status-listen=:9395
- --config=/etc/npugate/config/policy.yaml
- --device-config-file=/etc/npugate/config/device-config.yaml
- --in-cluster
- --namespace={{ .Release.Namespace }}
- --node-lock-timeout={{ .Values.scheduler.nodeLockTimeout }}
- --log-level={{ .Values.logLevel }}
{{- range include "npugate.settingsFlags" . | splitList "\n" }}
- {{ . }}
{{- end }}
{{- end }}

{{/* The flags that the reports must share with the roles, one to a line. */}}
{{- define "npugate.settingsFlags" -}}
--scheduler-name={{ include "npugate.schedulerName" . }}
--node-scheduler-policy={{ .Values.scheduler.nodePolicy }}
--gpu-scheduler-policy={{ .Values.scheduler.devicePolicy }}
--cordon-after={{ int .Values.scheduler.cordonAfter }}
{{- if .Values.scheduler.enabled }}
--reserve-after={{ .Values.scheduler.reserveAfter }}
--reserve-for={{ .Values.scheduler.reserveFor }}
--gang-timeout={{ .Values.scheduler.gangTimeout }}
{{- if .Values.scheduler.evictPartialGangs }}
--evict-partial-gangs
{{- end }}
{{- else }}
--admission-only
{{- end }}
{{- if .Values.scheduler.preemption }}
{{- if not .Values.scheduler.enabled }}
{{- fail "scheduler.preemption needs scheduler.enabled: with admission only, the other scheduler decides" }}
{{- end }}
--preemption
{{- end }}
{{- if .Values.scheduler.replaceFailed }}
{{- if not .Values.scheduler.enabled }}
{{- fail "scheduler.replaceFailed needs scheduler.enabled: only npugate's own scheduler can tell that a replacement has room" }}
{{- end }}
--replace-failed
{{- end }}
{{- if .Values.kueue.enabled }}
{{- if not .Values.scheduler.enabled }}
{{- fail "kueue.enabled needs scheduler.enabled: only npugate's own scheduler can keep the room that the check finds" }}
{{- end }}
--kueue
{{- end }}
{{- end }}
