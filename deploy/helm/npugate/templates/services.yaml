{{- range $role := include "npugate.roles" . | splitList " " }}
{{- $metadata := include "npugate.metadata" (list $ (printf "npugate-%s" $role)) }}
{{- $selector := include "npugate.selector" $role }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
  ports:
    {{- if eq $role "admission" }}
    - {name: https, port: 443, targetPort: https}
    {{- end }}
    - {name: status, port: 9395, targetPort: status}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- $selector | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $role "admission" }}
    - ports: [{port: 8443, protocol: TCP}]
      {{- with $.Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    - ports: [{port: 9395, protocol: TCP}]
      {{- $peers := prepend $.Values.networkPolicy.statusFrom (dict "podSelector" dict) }}
      {{- if and (eq $role "admission") (has "volcano" ($.Values.policy.allocateFor | default list)) }}
      {{- $peers = append $peers (dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" "volcano-system"))) }}
      {{- end }}
      from: {{ toJson $peers }}
{{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: npugate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "npugate.labels" . | fromYaml | merge (deepCopy .Values.serviceMonitor.labels) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: npugate}
  endpoints:
    - port: status
      interval: {{ .Values.serviceMonitor.interval }}
      # A first scrape of thousands of nodes takes longer than the default.
      scrapeTimeout: {{ .Values.serviceMonitor.interval }}
      # The series' namespace and pod are those of the workload, not of the exporter.
      honorLabels: true
{{- end }}
