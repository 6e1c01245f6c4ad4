{{- if .Values.admission.forbidOptOut }}
{{- $catalogue := include "npugate.catalogue" . | fromYaml }}
{{- $schedulers := prepend (.Values.policy.allocateFor | default list) (include "npugate.schedulerName" .) | uniq }}
{{- $exempt := append (include "npugate.policy" . | fromYaml).trusted.serviceAccountNamespaces .Release.Namespace | uniq }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: npugate
  labels:
    {{- include "npugate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $exempt }}}]
  validations:
    - expression: object.metadata.?labels[?"hami.io/webhook"].orValue("") != "ignore"
      message: no pod may opt out of npugate here; remove the label hami.io/webhook
      reason: Forbidden
    {{- if $catalogue.resources }}
    - expression: |-
        object.spec.schedulerName in {{ include "npugate.cel.list" $schedulers }} && object.spec.?nodeName.orValue("") == "" ||
        {{- printf "!(%s)" (include "npugate.cel.devicePod" (dict "resources" $catalogue.resources "aliases" list)) | nindent 8 }}
      message: {{ printf "a device pod must be placed by %s; remove its schedulerName and nodeName" (join " or " $schedulers) | quote }}
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: npugate
  labels:
    {{- include "npugate.labels" . | nindent 4 }}
spec:
  policyName: npugate
  validationActions: [Deny]
{{- end }}
