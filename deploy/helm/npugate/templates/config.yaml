apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "npugate.metadata" (list . "npugate") | nindent 2 }}
data:
  {{- dict "policy.yaml" (printf "%s\n" (include "npugate.policy" .)) "device-config.yaml" (include "npugate.deviceConfig" .) "plugin-config" (include "npugate.pluginConfig" .) "flags" (include "npugate.settingsFlags" .) | toYaml | nindent 2 }}
