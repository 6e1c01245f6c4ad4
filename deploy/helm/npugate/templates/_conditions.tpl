{{/*
The CEL of the webhooks' matchConditions. The API server runs it on every pod, and an error in it counts as
a failed webhook, so every field is optional and no regular expression eats into the cost budget.
A walk over all annotations takes time that grows with the square of their number, so known keys are looked up.
`[value].exists(name, ...)` only gives a value a name.
*/}}

{{/* A CEL list of strings. */}}
{{- define "npugate.cel.list" -}}
[{{ range $index, $item := . }}{{ if $index }}, {{ end }}{{ toJson $item }}{{ end }}]
{{- end }}

{{/*
Whether a test holds for any `name` that any container `c` asks for. Takes the test.
The API server has already copied each limit that had no request to the requests.
*/}}
{{- define "npugate.cel.anyResource" -}}
{{- $test := printf "has(c.resources.requests) && c.resources.requests.exists(name, %s)" . -}}
object.spec.containers != null && object.spec.containers.exists(c, {{ $test }}) ||
has(object.spec.initContainers) && object.spec.initContainers.exists(c, {{ $test }})
{{- end }}

{{/* Whether the object has any of these keys. Takes (list "labels" KEY...), or the same with "annotations". */}}
{{- define "npugate.cel.anyKey" -}}
{{- $map := printf "object.metadata.%s" (first .) -}}
has({{ $map }}) && ({{ range $index, $key := rest . }}{{ if $index }} || {{ end }}{{ toJson $key }} in {{ $map }}{{ end }})
{{- end }}

{{/* Takes the catalogue. The API server has already rewritten every form of zero to "0". */}}
{{- define "npugate.cel.devicePod" -}}
{{- $names := include "npugate.cel.list" (concat .resources .aliases) }}
{{- $isAsked := `(c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0")` }}
{{- include "npugate.cel.anyResource" (printf "name in %s && %s" $names $isAsked) }}
{{- end }}

{{/* A pod that may deserve a warning or overwriteEnv, though it has no device. */}}
{{- define "npugate.cel.nearMiss" -}}
{{ include "npugate.cel.anyKey" (list "annotations" "hami.io/overwrite-env" "hami.io/overwrite-env-containers") }} ||
{{ include "npugate.cel.anyResource" `name.contains("/") && ["huawei.com/ascend", "huawei.com/npu"].exists(start, name.lowerAscii().startsWith(start))` }}
{{- end }}

{{- define "npugate.cel.namesGang" -}}
{{ include "npugate.cel.anyKey" (list "annotations" "npugate.io/gang-size" "npugate.io/gang" "npugate.io/workload-gang") }}
{{- end }}

{{- define "npugate.cel.labelledMember" -}}
has(object.spec.schedulingGroup) ||
{{ include "npugate.cel.anyKey" (list "labels" "leaderworkerset.sigs.k8s.io/group-key" "leaderworkerset.sigs.k8s.io/name" "scheduling.x-k8s.io/pod-group") }}
{{- end }}

{{/* An update that undoes a mutation. Kubernetes would refuse each of these, so no valid update is held up. */}}
{{- define "npugate.cel.undoesMutation" -}}
object.spec.?schedulerName != oldObject.spec.?schedulerName ||
oldObject.spec.?nodeSelector.orValue({}).exists(key, !(key in object.spec.?nodeSelector.orValue({}))) ||
(object.metadata.?annotations[?"huawei.com/vnpu-mode"].orValue("-") == "" &&
  oldObject.metadata.?annotations[?"huawei.com/vnpu-mode"].orValue("") != "") ||
[[object, oldObject].map(pod, [pod.spec.?initContainers.orValue([]), pod.spec.?containers.orValue([])].map(containers,
  containers == null ? [] : containers.map(c, [c.?resources.orValue({}), c.?env.orValue([])])))].exists(pods, pods[0] != pods[1])
{{- end }}

{{/* The allocation annotations that have fixed names, as JSON. Takes the catalogue. */}}
{{- define "npugate.allocationKeys" -}}
{{- $keys := list "hami.io/vgpu-node" "hami.io/vgpu-time" "hami.io/bind-time" "hami.io/bind-phase" "predicate-time"
  "hami.io/amd-cu-allocated" "npugate.io/sharing" "npugate.io/preempting" "npugate.io/plan"
  "npugate.io/missing-members" }}
{{- range .chips }}
  {{- $keys = append $keys (printf "huawei.com/%s" .) }}
{{- end }}
{{- toJson $keys }}
{{- end }}

{{- define "npugate.cel.rowsKey" -}}
key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))
{{- end }}

{{/* Takes the fixed keys. */}}
{{- define "npugate.cel.carriesAllocation" -}}
{{ include "npugate.cel.anyKey" (list "labels" "hami.io/vgpu-node") }} ||
has(object.metadata.annotations) && (
  {{ include "npugate.cel.list" . }}.exists(key, key in object.metadata.annotations) ||
  object.metadata.annotations.exists(key, {{ include "npugate.cel.rowsKey" . }}))
{{- end }}

{{/* Takes the fixed keys. */}}
{{- define "npugate.cel.changesAllocation" -}}
object.metadata.?labels[?"hami.io/vgpu-node"] != oldObject.metadata.?labels[?"hami.io/vgpu-node"] ||
[object.metadata.?annotations.orValue({})].exists(after, [oldObject.metadata.?annotations.orValue({})].exists(before,
  {{ include "npugate.cel.list" . }}.exists(key, after[?key] != before[?key]) ||
  [after, before].exists(annotations, annotations.exists(key,
    {{ include "npugate.cel.rowsKey" . }} && after[?key] != before[?key]))))
{{- end }}

{{/* A Binding with admission's mark, or with Volcano's own rows for a pod that missed it. Takes the catalogue. */}}
{{- define "npugate.cel.showsDevicePod" -}}
{{- $keys := list "npugate.io/allocate-for" }}
{{- range .chips }}
  {{- $keys = append $keys (printf "hami.io/%s-devices-allocated" .) }}
{{- end }}
{{- include "npugate.cel.list" $keys }}.exists(key, key in object.metadata.?annotations.orValue({}))
{{- end }}

{{- define "npugate.cel.trusted" -}}
{{- $trusted := (include "npugate.policy" . | fromYaml).trusted }}
{{- $prefixes := list }}
{{- range append $trusted.serviceAccountNamespaces .Release.Namespace | uniq }}
  {{- $prefixes = append $prefixes (printf "system:serviceaccount:%s:" .) }}
{{- end -}}
{{ include "npugate.cel.list" $prefixes }}.exists(prefix, request.userInfo.?username.orValue("").startsWith(prefix)) ||
request.userInfo.?groups.orValue([]).exists(group, group in {{ include "npugate.cel.list" $trusted.groups }})
{{- with $trusted.users }} ||
request.userInfo.?username.orValue("") in {{ include "npugate.cel.list" . }}
{{- end }}
{{- end }}
