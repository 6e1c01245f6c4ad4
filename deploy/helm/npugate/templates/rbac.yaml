{{- /* Takes (list $ ROLE KIND NAME): binds the Role or ClusterRole NAME to the role's service account. */}}
{{- define "npugate.binding" -}}
{{- $root := first . }}
{{- $kind := index . 2 }}
{{- $name := last . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ replace "system:" "npugate-" $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "npugate.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: npugate-{{ index . 1 }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{- define "npugate.readsKueue" -}}
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads, localqueues, clusterqueues, cohorts, resourceflavors, admissionchecks]
  verbs: [list, watch]
{{- end }}

{{- $selfManaged := eq .Values.certificates.mode "selfManaged" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "npugate.metadata" (list . "npugate-admission") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: npugate-admission
  labels:
    {{- include "npugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  {{- if .Values.kueue.enabled }}
  {{- include "npugate.readsKueue" . | nindent 2 }}
  {{- end }}
  {{- if .Values.policy.allocateFor }}
  # To grant devices in another scheduler's Binding, it locks the node and moves the pod's version on.
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, patch]}
  {{- end }}
  {{- if or .Values.policy.allocateFor (include "npugate.judgesBindings" .) }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if .Values.admission.workloadGroups }}
  # kubectl scale sends only a count, so the workload is read for its pods.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  {{- end }}
  {{- if $selfManaged }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [npugate]
    verbs: [get, update]
  {{- end }}
---
{{ include "npugate.binding" (list . "admission" "ClusterRole" "npugate-admission") }}
{{- if $selfManaged }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "npugate.metadata" (list . "npugate-admission") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [npugate-certificates], verbs: [get, update]}
  # RBAC cannot limit a create to one name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
{{ include "npugate.binding" (list . "admission" "Role" "npugate-admission") }}
{{- end }}
{{- if .Values.scheduler.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "npugate.metadata" (list . "npugate-scheduler") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: npugate-scheduler
  labels:
    {{- include "npugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  # The device plugin's config, to notice when it differs from npugate's copy.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ index (include "npugate.pluginConfig" . | splitList "/") 1 | quote }}]
    verbs: [get]
  # A Job knows which members of its gang are done, after their pods have been deleted.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  # These may make a gang's later members only once the first one runs, or replace a whole gang.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  {{- if .Values.kueue.enabled }}
  {{- include "npugate.readsKueue" . | nindent 2 }}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, workloads/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [admissionchecks/status], resourceNames: [npugate], verbs: [patch]}
  - {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [get]}
  {{- end }}
  {{- if or .Values.scheduler.preemption .Values.scheduler.evictPartialGangs .Values.scheduler.replaceFailed }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "npugate.metadata" (list . "npugate-scheduler") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [npugate-scheduler, npugate-metrics]
    verbs: [get, update]
---
{{ include "npugate.binding" (list . "scheduler" "Role" "npugate-scheduler") }}
{{- /* kube-scheduler's needs change with each release, and the cluster's own roles for it keep up. */}}
{{- range list "npugate-scheduler" "system:kube-scheduler" "system:volume-scheduler" }}
---
{{ include "npugate.binding" (list $ "scheduler" "ClusterRole" .) }}
{{- end }}
{{- end }}
