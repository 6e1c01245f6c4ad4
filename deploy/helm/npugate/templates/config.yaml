apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "npugate.metadata" (list . "npugate") | nindent 2 }}
data:
  {{- dict "policy.yaml" (printf "%s\n" (include "npugate.policy" .)) "device-config.yaml" (include "npugate.deviceConfig" .) "flags" (include "npugate.settingsFlags" .) | toYaml | nindent 2 }}
