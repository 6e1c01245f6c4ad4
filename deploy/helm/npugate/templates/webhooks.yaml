{{- /* What all the webhooks share. Takes (list $ CA-BUNDLE PATH). */}}
{{- define "npugate.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: {{ ternary "NoneOnDryRun" "None" (eq (last .) "/mutate/bindings") }}
clientConfig:
  service: {name: npugate-admission, namespace: {{ (first .).Release.Namespace | quote }}, port: 443, path: {{ last . }}}
  {{- /* Left out where a controller fills it in, so that an upgrade or an apply leaves it alone. */}}
  {{- with index . 1 }}
  caBundle: {{ b64enc . }}
  {{- end }}
{{- end }}

{{- define "npugate.optOut" -}}
namespaceSelector:
  matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
objectSelector:
  matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
{{- end }}

{{- define "npugate.podCreates" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
{{- end }}

{{- /*
The API server converts a pod anew for each webhook whose conditions it runs, and selectors come before those. So the
guard of allocations is part of the webhooks on devices, and these two stand in where a label has opted out of those.
Takes (list $ CA-BUNDLE STAGE CONDITION).
*/}}
{{- define "npugate.optedOut" -}}
{{- range $label := list "pods" "namespaces" }}
- name: opted-out-{{ $label }}.{{ index $ 2 }}.npugate.io
  {{- include "npugate.webhook" (list (first $) (index $ 1) (printf "/%s/allocations" (index $ 2))) | nindent 2 }}
  {{- include "npugate.podCreates" $ | nindent 2 }}
  objectSelector:
    matchExpressions: [{key: hami.io/webhook, operator: {{ ternary "In" "NotIn" (eq $label "pods") }}, values: [ignore]}]
  {{- if eq $label "namespaces" }}
  namespaceSelector:
    matchExpressions: [{key: hami.io/webhook, operator: In, values: [ignore]}]
  {{- end }}
  failurePolicy: Fail
  timeoutSeconds: 10
  matchConditions:
    - name: carries-an-allocation
      expression: |-
        {{- last $ | nindent 8 }}
{{- end }}
{{- end }}

{{- define "npugate.othersBindings" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
matchConditions:
  - name: by-another-scheduler
    expression: request.userInfo.?username.orValue("") != "system:serviceaccount:{{ .Release.Namespace }}:npugate-scheduler"
{{- end }}

{{- define "npugate.webhookMetadata" -}}
name: npugate
labels:
  {{- include "npugate.labels" . | nindent 2 }}
{{- if eq .Values.certificates.mode "certManager" }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/npugate-tls
{{- end }}
{{- end }}

{{- $catalogue := include "npugate.catalogue" . | fromYaml }}
{{- $ca := include "npugate.caBundle" . }}
{{- $devicePod := include "npugate.cel.devicePod" $catalogue }}
{{- if .Values.scheduler.enabled }}
{{- $devicePod = printf "%s ||\n%s" (include "npugate.cel.namesGang" .) $devicePod }}
{{- end }}
{{- $devicePod = printf "(%s)" $devicePod }}
{{- $allocationKeys := include "npugate.allocationKeys" $catalogue | fromJsonArray }}
{{- $carries := include "npugate.cel.carriesAllocation" $allocationKeys }}
{{- $judged := ternary (printf "%s ||\n%s" $devicePod $carries) $devicePod (not (empty $catalogue.resources)) }}
{{- $guardedKeys := append $allocationKeys "huawei.com/vnpu-mode" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "npugate.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if $catalogue.resources }}
  {{- include "npugate.optedOut" (list . $ca "mutate" $carries) | trim | nindent 2 }}
  {{- end }}
  - name: devices.mutate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/mutate") | nindent 4 }}
    {{- include "npugate.podCreates" . | nindent 4 }}
    {{- include "npugate.optOut" . | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: asks-for-a-device-or-carries-an-allocation
        expression: |-
          {{- $judged | nindent 10 }}
  - name: others.mutate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/mutate") | nindent 4 }}
    {{- include "npugate.podCreates" . | nindent 4 }}
    {{- include "npugate.optOut" . | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    # LeaderWorkerSet's own webhook labels its pods, and may run after this one.
    reinvocationPolicy: IfNeeded
    matchConditions:
      {{- if $catalogue.overwriteEnv }}
      - name: asks-for-no-device
        expression: |-
          {{- printf "!%s" $devicePod | nindent 10 }}
      {{- else }}
      # One condition, since the API server runs them all even after one is false.
      - name: names-an-npu-a-gang-or-overwrite-env
        expression: |-
          (
            {{- if .Values.scheduler.enabled }}
            {{- include "npugate.cel.labelledMember" . | nindent 12 }} ||
            {{- end }}
            {{- include "npugate.cel.nearMiss" . | nindent 12 }}
          ) &&
          {{- printf "!%s" $devicePod | nindent 10 }}
      {{- end }}
  - name: reapply.mutate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/mutate") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}
    {{- include "npugate.optOut" . | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      {{- if not $catalogue.overwriteEnv }}
      - name: was-mutated
        expression: |-
          "hami.io/overwrite-env" in oldObject.metadata.?annotations.orValue({}) ||
          "hami.io/overwrite-env-containers" in oldObject.metadata.?annotations.orValue({}) ||
          {{- replace "object." "oldObject." $devicePod | nindent 10 }}
      {{- end }}
      - name: undoes-a-mutation
        expression: |-
          {{- include "npugate.cel.undoesMutation" . | nindent 10 }}
  - name: queued.mutate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/mutate") | nindent 4 }}
    rules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions:
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
        - {key: kueue.x-k8s.io/queue-name, operator: Exists}
    failurePolicy: Ignore
    timeoutSeconds: 5
    # Kueue's own webhook may add the label, and may run after this one.
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: charged-by-its-template
        expression: |-
          !(request.resource.group in ["", "kueue.x-k8s.io"]) &&
          (request.resource.group != "apps" || request.resource.resource == "statefulsets")
      - name: new-or-changed-spec
        expression: request.operation == "CREATE" || object.?spec != oldObject.?spec
  {{- $served := .Values.policy.allocateFor | default list }}
  {{- $showsDevicePod := ternary (include "npugate.cel.showsDevicePod" $catalogue) "false" (not (empty $served)) }}
  {{- if $served }}
  - name: bindings.mutate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/mutate/bindings") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 30
    {{- include "npugate.othersBindings" . | nindent 4 }}
      - name: shows-a-device-pod
        expression: |-
          {{- $showsDevicePod | nindent 10 }}
  {{- end }}
  {{- /* Only Volcano's Bindings show what their pod is. Any other may be a plain pod's, so it is never blocked. */}}
  {{- $unshown := without $served "volcano" }}
  {{- if or $unshown (include "npugate.judgesBindings" .) }}
  - name: other-bindings.mutate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/mutate/bindings") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: {{ ternary 3 30 (empty $unshown) }}
    {{- include "npugate.othersBindings" . | nindent 4 }}
      - name: shows-no-device-pod
        expression: |-
          {{- printf "!(%s)" $showsDevicePod | nindent 10 }}
      {{- if not (include "npugate.judgesBindings" .) }}
      - name: not-by-kube-scheduler-or-volcano
        expression: |-
          request.userInfo.?username.orValue("") != "system:kube-scheduler" &&
          !("scheduling.k8s.io/group-name" in object.metadata.?annotations.orValue({}))
      {{- end }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "npugate.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: devices.validate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/validate") | nindent 4 }}
    {{- include "npugate.podCreates" . | nindent 4 }}
    {{- include "npugate.optOut" . | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: asks-for-a-device-or-carries-an-allocation
        expression: |-
          {{- $judged | nindent 10 }}
  {{- if $catalogue.resources }}
  {{- include "npugate.optedOut" (list . $ca "validate" $carries) | trim | nindent 2 }}
  - name: allocations.validate.npugate.io
    {{- include "npugate.webhook" (list . $ca "/validate/allocations") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: an-untrusted-account-changes-an-allocation
        expression: |-
          !(
            {{- include "npugate.cel.trusted" . | nindent 12 }}
          ) && (request.operation == "UPDATE" ? (
            {{- include "npugate.cel.changesAllocation" $guardedKeys | nindent 12 }}
          ) : (
            "huawei.com/vnpu-mode" in object.metadata.?annotations.orValue({}) ||
            {{- $carries | nindent 12 }}
          ))
  {{- end }}
  {{- with .Values.admission.workloadGroups }}
  - name: workloads.validate.npugate.io
    {{- include "npugate.webhook" (list $ $ca "/validate") | nindent 4 }}
    rules:
      - apiGroups: {{ toJson (ternary (list "*") . (has "*" .)) }}
        apiVersions: ["*"]
        resources: ["*"]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- $groups := . }}
      {{- range list "apps" "leaderworkerset.x-k8s.io" }}
      {{- if or (has "*" $groups) (has . $groups) }}
      - {apiGroups: [{{ . }}], apiVersions: ["*"], resources: ["*/scale"], operations: [UPDATE], scope: Namespaced}
      {{- end }}
      {{- end }}
      - {apiGroups: [""], apiVersions: [v1], resources: [resourcequotas], operations: [CREATE, UPDATE], scope: Namespaced}
    {{- include "npugate.optOut" $ | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: new-or-changed-spec-of-a-workload-or-quota
        expression: |-
          {{- if has "*" . }}
          (request.resource.resource == "resourcequotas" || request.resource.group in ["apps", "batch"] ||
            (request.resource.group.contains(".") && !request.resource.group.endsWith(".k8s.io") &&
              request.resource.group != "kueue.x-k8s.io")) &&
          {{- end }}
          has(object.spec) && (request.operation == "CREATE" || object.?spec != oldObject.?spec ||
            [object, oldObject].exists(side, side.metadata.?annotations.orValue({}).exists(key,
              ["sp-block", "huawei.com/", "hami.io/", "amd.com/", "npugate.io/"].exists(start, key.startsWith(start)) &&
              object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])))
  {{- end }}
