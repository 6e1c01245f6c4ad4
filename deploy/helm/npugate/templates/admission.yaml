{{- $tlsSecret := include "npugate.tlsSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "npugate.metadata" (list . "npugate-admission") | nindent 2 }}
spec:
  {{- include "npugate.deploymentSpec" (list . "admission" dict) | nindent 2 }}
      terminationGracePeriodSeconds: {{ add .Values.admission.drainSeconds 30 }}
      containers:
        - name: admission
          args:
            - serve
            - admission
            - --listen=:8443
            {{- include "npugate.args" . | nindent 12 }}
            - --drain={{ int .Values.admission.drainSeconds }}s
            {{- if $tlsSecret }}
            - --tls-cert=/etc/npugate/tls/tls.crt
            - --tls-key=/etc/npugate/tls/tls.key
            {{- else }}
            - --tls-secret=npugate-certificates
            - --webhook-configuration=npugate
            - --tls-host=npugate-admission.{{ .Release.Namespace }}.svc
            - --tls-lifetime={{ .Values.certificates.lifetime }}
            {{- end }}
          {{- include "npugate.container" . | nindent 10 }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: status, containerPort: 9395}
          resources: {{ toJson .Values.admission.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/npugate/config, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /etc/npugate/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: npugate}}
        {{- if $tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote $tlsSecret }}}}
        {{- end }}
