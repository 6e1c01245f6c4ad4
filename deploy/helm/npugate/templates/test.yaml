{{- define "npugate.testMetadata" -}}
{{ include "npugate.metadata" (list . "npugate-test") }}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: "-1"
  # A dry run takes the right to create pods, so the account lasts only as long as the test.
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "npugate.testMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "npugate.testMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [npugate], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [npugate-scheduler, npugate-metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "npugate.testMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: npugate-test}
subjects:
  - {kind: ServiceAccount, name: npugate-test, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "npugate.metadata" (list . "npugate-test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  serviceAccountName: npugate-test
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- range $key := list "nodeSelector" "tolerations" }}
  {{- with get $.Values.admission $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: audit
      args: [audit, --self, --in-cluster, --installed-in={{ .Release.Namespace }}, --namespace={{ .Release.Namespace }}]
      {{- include "npugate.image" . | nindent 6 }}
