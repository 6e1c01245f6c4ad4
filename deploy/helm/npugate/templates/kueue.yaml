{{- if .Values.kueue.enabled }}
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: npugate
  labels:
    {{- include "npugate.labels" . | nindent 4 }}
spec:
  controllerName: npugate.io/fit
{{- end }}
