{{- if and .Values.scheduler.enabled .Values.scheduler.priorityLevel }}
# Under load the API server then serves the scheduler as it does kube-scheduler, ahead of other accounts.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: npugate-scheduler
  labels:
    {{- include "npugate.labels" . | nindent 4 }}
spec:
  matchingPrecedence: 800
  priorityLevelConfiguration: {name: {{ quote .Values.scheduler.priorityLevel }}}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: npugate-scheduler, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
