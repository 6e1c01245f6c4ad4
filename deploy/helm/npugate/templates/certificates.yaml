{{- /* The Secret that the admission pods mount, unless they manage their own. */}}
{{- define "npugate.tlsSecret" -}}
{{- if eq .Values.certificates.mode "certManager" -}}
npugate-tls
{{- else if eq .Values.certificates.mode "secret" -}}
{{ required "certificates.mode is secret, so certificates.secretName must name a Secret with tls.crt and tls.key" .Values.certificates.secretName }}
{{- end }}
{{- end }}

{{- define "npugate.caBundle" -}}
{{- if eq .Values.certificates.mode "secret" }}
  {{- $secret := include "npugate.tlsSecret" . }}
  {{- $bundle := .Values.certificates.caBundle }}
  {{- if not $bundle }}
    {{- $bundle = lookup "v1" "Secret" .Release.Namespace $secret | dig "data" "ca.crt" "" | b64dec }}
  {{- end }}
  {{- if contains "PRIVATE KEY" $bundle }}
    {{- fail "the CA bundle holds a private key, which would be published: give certificates.caBundle only certificates" }}
  {{- else if not (contains "-----BEGIN CERTIFICATE-----" $bundle) }}
    {{- fail (printf "no CA certificate to trust: pass --set-file certificates.caBundle=ca.crt, or put ca.crt in the Secret %s/%s" .Release.Namespace $secret) }}
  {{- end }}
  {{- $bundle | trimPrefix "\ufeff" | replace "\r\n" "\n" }}
{{- end }}
{{- end }}

{{- if eq .Values.certificates.mode "certManager" }}
{{- if not .Values.certificates.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "npugate.metadata" (list . "npugate-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "npugate.metadata" (list . "npugate-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: npugate CA
  secretName: npugate-ca
  duration: 87600h
  # A renewed CA keeps its key, so that the certificates being served still verify.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: npugate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "npugate.metadata" (list . "npugate-ca") | nindent 2 }}
spec:
  ca: {secretName: npugate-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "npugate.metadata" (list . "npugate-tls") | nindent 2 }}
spec:
  secretName: npugate-tls
  dnsNames: [npugate-admission.{{ .Release.Namespace }}.svc]
  duration: {{ .Values.certificates.lifetime }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .Values.certificates.issuerRef | default (dict "kind" "Issuer" "name" "npugate-ca") | toJson }}
{{- end }}
