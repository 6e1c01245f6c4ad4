{{/* The policy file. The webhooks' conditions read it too, so that both trust the same accounts. */}}
{{- define "npugate.policy" -}}
{{- $policy := deepCopy .Values.policy }}
{{- $_ := set $policy "version" 1 }}
{{- if not (hasKey $policy "vendors") }}
  {{- $_ = set $policy "vendors" (ternary (list "ascend" "amd") (list "ascend") .Values.amd.enabled) }}
{{- else if ne (has "amd" $policy.vendors) .Values.amd.enabled }}
  {{- fail "policy.vendors and amd.enabled disagree: list amd when, and only when, amd.enabled is true" }}
{{- end }}
{{- /* Helm reads an unquoted off as false. */}}
{{- range $scope := append (values ($policy.namespaces | default dict)) $policy }}
  {{- range $rule, $action := $scope.rules }}
    {{- $_ = set $scope.rules $rule ($action | default "off") }}
  {{- end }}
{{- end }}
{{- if and .Values.scheduler.enabled (has (include "npugate.schedulerName" .) ($policy.allocateFor | default list)) }}
  {{- fail "policy.allocateFor lists npugate's own scheduler: list only others" }}
{{- else if and $policy.allocateFor (not $policy.vendors) }}
  {{- fail "policy.allocateFor is for HAMi's plugins, but policy.vendors is empty: keep one of the two" }}
{{- end }}
{{- $trusted := dict
  "serviceAccountNamespaces" (list "kube-system" "volcano-system")
  "groups" (list "system:nodes" "system:masters" "kubeadm:cluster-admins")
  "users" list }}
{{- range $key, $accounts := $policy.trusted }}
  {{- $_ = set $trusted $key $accounts }}
{{- end }}
{{- $_ = set $policy "trusted" $trusted }}
{{- /* Only the scheduler role keeps the node label hami-vnpu-core, so without it nothing may select on that. */}}
{{- if not (or .Values.scheduler.enabled (hasKey $policy "nodeSelectors")) }}
  {{- $_ = set $policy "nodeSelectors" (list (dict "vendors" (list "ascend") "labels" (dict "ascend" "on"))) }}
{{- end }}
{{- toYaml $policy }}
{{- end }}

{{/* Not empty if the rule no-grant is on anywhere. */}}
{{- define "npugate.judgesBindings" -}}
{{- $policy := include "npugate.policy" . | fromYaml }}
{{- range append (values ($policy.namespaces | default dict)) $policy }}
  {{- if ne (dig "rules" "no-grant" "off" .) "off" }}true{{ end }}
{{- end }}
{{- end }}

{{/* Where the device plugin's own config is, as NAMESPACE/NAME/KEY. */}}
{{- define "npugate.pluginConfig" -}}
{{- with .Values.deviceConfig.existingConfigMap }}{{ .namespace }}/{{ .name | default "hami-scheduler-device" }}/{{ .key }}{{ end }}
{{- end }}

{{/* The text of device-config.yaml, out of its ConfigMap if it came in one. */}}
{{- define "npugate.deviceConfig" -}}
{{- $text := .Values.deviceConfig.text }}
{{- with .Values.deviceConfig.existingConfigMap }}
{{- if and .name $text }}
  {{- fail "deviceConfig.text and deviceConfig.existingConfigMap.name are both set: keep one" }}
{{- else if .name }}
  {{- $found := lookup "v1" "ConfigMap" .namespace .name }}
  {{- if not $found }}
    {{- fail (printf "cannot look up the ConfigMap %s/%s. Check deviceConfig.existingConfigMap. Tools that render without a cluster, such as helm template, can look nothing up: give them --set-file deviceConfig.text=FILE" .namespace .name) }}
  {{- end }}
  {{- $text = required (printf "the ConfigMap %s/%s has nothing under %s: check deviceConfig.existingConfigMap.key" .namespace .name .key) (dig "data" .key "" $found) }}
{{- end }}
{{- end }}
{{- $text = $text | default (.Files.Get "files/device-config.yaml") | trimPrefix "\ufeff" | replace "\r\n" "\n" }}
{{- $configs := list }}
{{- range $part := regexSplit "(?m)^---.*\n" $text -1 }}
  {{- $document := fromYaml $part }}
  {{- with $document.Error }}
    {{- fail (printf "the device config is not a YAML mapping: %s" .) }}
  {{- end }}
  {{- if or (hasKey $document "vnpus") (hasKey $document "amd") }}
    {{- $configs = append $configs $part }}
  {{- end }}
  {{- range $document.items | default (list $document) }}
    {{- $configs = append $configs (get (.data | default dict) "device-config.yaml") }}
  {{- end }}
{{- end }}
{{- compact $configs | first | required "the device config has no vnpus or amd section: give HAMi's device-config.yaml, or the ConfigMap that holds it" }}
{{- end }}

{{/* What Kubernetes must be told of the catalogue, as YAML: resources, aliases, chips (Ascend's) and overwriteEnv. */}}
{{- define "npugate.catalogue" -}}
{{- $config := include "npugate.deviceConfig" . | fromYaml }}
{{- with $config.Error }}
  {{- fail (printf "the device config is not a YAML mapping: %s" .) }}
{{- end }}
{{- $vendors := (include "npugate.policy" . | fromYaml).vendors }}
{{- $resources := list }}
{{- $chips := list }}
{{- $overwriteEnv := false }}
{{- if has "ascend" $vendors }}
  {{- $entries := $config.vnpus }}
  {{- if kindIs "map" $entries }}
    {{- $overwriteEnv = eq (toString $entries.overwriteEnv) "true" }}
    {{- $entries = $entries.configs }}
  {{- end }}
  {{- if and $entries (not (kindIs "slice" $entries)) }}
    {{- fail "the device config's vnpus must be a list of chips, or have one under configs" }}
  {{- end }}
  {{- range $entries }}
    {{- if not (and (kindIs "map" .) .commonWord .resourceName) }}
      {{- fail "each chip in the device config needs a commonWord and a resourceName" }}
    {{- end }}
    {{- $chips = append $chips .commonWord }}
    {{- $resources = concat $resources (list .resourceName .resourceMemoryName .resourceCoreName) }}
    {{- $overwriteEnv = or $overwriteEnv (eq (toString .overwriteEnv) "true") }}
  {{- end }}
{{- end }}
{{- range without $vendors "ascend" }}
  {{- $section := get $config . }}
  {{- if not (kindIs "map" $section) }}
    {{- fail (printf "the vendor %s is on, but the device config has no %s section: see the chart's files/device-config.yaml" . .) }}
  {{- end }}
  {{- $resources = concat $resources (list $section.resourceCountName $section.resourceMemoryName $section.resourceCoreName) }}
{{- end }}
{{- $resources = compact $resources | uniq }}
{{- if and (not $vendors) .Values.scheduler.enabled }}
  {{- fail "policy.vendors is empty, which leaves nothing to schedule: set scheduler.enabled=false" }}
{{- else if and $vendors (not $resources) }}
  {{- fail (printf "the device config has no chip of these vendors: %s" (join ", " $vendors)) }}
{{- end }}
{{- toYaml (dict "resources" $resources "aliases" (keys (.Values.policy.aliases | default dict) | sortAlpha) "chips" $chips "overwriteEnv" $overwriteEnv) }}
{{- end }}

{{/* Vendors add a suffix to the version, as in v1.33.4-eks-1a2b3c, that the stock image lacks. */}}
{{- define "npugate.kubeSchedulerTag" -}}
{{- .Values.scheduler.kubeScheduler.image.tag | default (regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version) }}
{{- end }}

{{- define "npugate.kubeSchedulerConfig" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# By default a large cluster is only sampled, and the sample may miss the one node that has the devices.
percentageOfNodesToScore: 100
{{- if semverCompare ">=1.34" (include "npugate.kubeSchedulerTag" . | regexFind "^v?1[.][0-9]+" | default "1.0") }}
# Pods that back off are tried only while no new pod waits. Before 1.34 these lines delay them: remove both there.
podInitialBackoffSeconds: {{ int (.Values.scheduler.kubeScheduler.initialBackoffSeconds | default 60) }}
podMaxBackoffSeconds: 60
{{- end }}
clientConnection:
  qps: {{ int .Values.scheduler.kubeScheduler.qps }}
  burst: {{ int .Values.scheduler.kubeScheduler.burst }}
leaderElection:
  leaderElect: true
  resourceName: npugate-scheduler
  resourceNamespace: {{ .Release.Namespace | quote }}
profiles:
  - schedulerName: {{ include "npugate.schedulerName" . | quote }}
    pluginConfig:
      # The extender counts these. It has no managedResources, so that it also sees a gang's members with no device.
      - name: NodeResourcesFit
        args:
          ignoredResources: {{ toJson (include "npugate.catalogue" . | fromYaml).resources }}
extenders:
  - urlPrefix: http://127.0.0.1:9444/gangs
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 30s
  # A member waits in bind for the rest of its gang, and must not be forgotten meanwhile.
  - urlPrefix: http://127.0.0.1:9444/gangs
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: 10m
{{- end }}
