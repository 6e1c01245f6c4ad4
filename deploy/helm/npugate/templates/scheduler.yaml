{{- if .Values.scheduler.enabled }}
{{- $config := include "npugate.kubeSchedulerConfig" . }}
{{- $image := .Values.scheduler.kubeScheduler.image -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "npugate.metadata" (list . "npugate-scheduler") | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "npugate.metadata" (list . "npugate-scheduler") | nindent 2 }}
spec:
  {{- /* kube-scheduler reads its configuration only at start, so a change must replace the pods. */}}
  {{- include "npugate.deploymentSpec" (list . "scheduler" (dict "npugate.io/config-checksum" (sha256sum $config))) | nindent 2 }}
      terminationGracePeriodSeconds: 40
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%s" $image.repository (include "npugate.kubeSchedulerTag" .) | quote }}
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            # Its port serves only probes here, so it needs no right to read kube-system's client CAs.
            - --authentication-skip-lookup=true
            {{- range .Values.scheduler.kubeScheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- include "npugate.containerSecurity" . | nindent 10 }}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.scheduler.kubeScheduler.resources }}
          volumeMounts:
            - {name: kube-scheduler, mountPath: /etc/kube-scheduler, readOnly: true}
        - name: extender
          args:
            - serve
            - scheduler
            - --listen=127.0.0.1:9444
            {{- include "npugate.args" . | nindent 12 }}
            - --metrics-lease=npugate-metrics
            - --plugin-config={{ include "npugate.pluginConfig" . }}
            {{- if and .Values.scheduler.legacyMetrics (or .Values.scheduler.compactMetrics .Values.scheduler.anonymousStatus) }}
              {{- fail "scheduler.legacyMetrics adds series that scheduler.compactMetrics and scheduler.anonymousStatus leave out: set only one" }}
            {{- else if .Values.scheduler.anonymousStatus }}
            - --anonymous-status
            {{- else if .Values.scheduler.compactMetrics }}
            - --compact-metrics
            {{- else if .Values.scheduler.legacyMetrics }}
            - --legacy-metrics
            {{- end }}
          {{- include "npugate.container" . | nindent 10 }}
          ports:
            - {name: status, containerPort: 9395}
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/npugate/config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: npugate}}
        - {name: kube-scheduler, configMap: {name: npugate-scheduler}}
{{- end }}
