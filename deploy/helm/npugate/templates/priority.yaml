{{- if and (or .Values.scheduler.enabled .Values.policy.allocateFor) .Values.scheduler.priorityLevel }}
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
        {{- if .Values.policy.allocateFor }}
        # Bindings that wait for admission hold their seats, so its own calls must not queue behind them.
        - kind: ServiceAccount
          serviceAccount: {name: npugate-admission, namespace: {{ .Release.Namespace | quote }}}
        {{- end }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
