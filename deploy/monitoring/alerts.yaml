# Prometheus rules. For the Prometheus Operator, put `groups` under a PrometheusRule's spec.
groups:
  - name: npugate
    rules:
      - alert: NpugateAdmissionDown
        expr: absent(npugate_admission_duration_seconds_count)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No admission replica answers scrapes, so device pods may be refused.
      - alert: NpugateNotReporting
        expr: absent(npugate_reporting == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No extender is synced and reporting, so device pods may not be scheduled.
      - alert: NpugateCertificateExpiring
        expr: min(npugate_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The serving certificate expires in {{ $value | humanizeDuration }}.
      - alert: NpugateReloadFailed
        expr: min by (what) (npugate_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A bad {{ $labels.what }} is being ignored, and would stop the next restart.
      - alert: NpugateWatchBehind
        expr: max by (instance, resource) (npugate_watch_lag_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has heard nothing about {{ $labels.resource }} for over a minute."
      - alert: NpugateNodeLockStuck
        expr: max by (node) (npugate_node_lock_age_seconds) > 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The device plugin on {{ $labels.node }} is not serving its pod, so no other is bound there.
      - alert: NpugateBindsFailing
        expr: |
          sum(rate(npugate_extender_requests_total{verb="bind",outcome!="ok"}[10m]))
            / sum(rate(npugate_extender_requests_total{verb="bind"}[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of binds fail. See the pods' BindingFailed events."
      - alert: NpugateDeviceOverbooked
        expr: max by (node, chip) (npugate_node_overbooked_devices) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A device on {{ $labels.node }} is booked past its memory. Run npugate audit."
      - alert: NpugateUnreadableAnnotation
        expr: max by (node, chip) (npugate_node_unreadable) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No pod gets {{ $labels.chip }} on {{ $labels.node }}. Run npugate audit.
      - alert: NpugateUnhealthyDevices
        expr: max by (node, chip) (npugate_node_unhealthy_devices) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has {{ $value }} unhealthy {{ $labels.chip }}."
      - alert: NpugateDoubtfulPairs
        expr: max by (node, chip) (npugate_node_doubtful_pairs) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} lists only some of its dies, so a pair may span two modules. Run npugate audit."
      - alert: NpugateSecondAllocator
        expr: max(npugate_rival_grants) > 0
        labels: {severity: critical}
        annotations:
          summary: Another scheduler is granting devices on npugate's nodes. Run npugate audit.
      - alert: NpugateDeviceConfigDrifted
        expr: max(npugate_device_config_drifted) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The device plugin's config differs from npugate's copy. Run npugate audit.
      - alert: NpugateGangWaiting
        expr: max by (namespace, gang) (npugate_gang_wait_seconds) > 4 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gang {{ $labels.namespace }}/{{ $labels.gang }} has waited {{ $value | humanizeDuration }}. Run npugate explain.
      - alert: NpugateGangPartial
        expr: max(npugate_gangs{state="partial"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A gang has only some members bound, whose devices idle. Run npugate audit.
      - alert: NpugateKeptRoomGivenUp
        expr: sum(increase(npugate_turns_total{outcome="given_up"}[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: Room kept for a long waiter did not come free in time. See its RoomGivenUp event.
      - alert: NpugateDeviceFailedUnderPod
        expr: max by (node, namespace, pod) (npugate_pod_failed_devices) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} holds a failed device on {{ $labels.node }}."
      - alert: NpugateNoSpareLeft
        expr: max by (super_pod) (npugate_node_spare_ready) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: SuperPod {{ $labels.super_pod }} has no idle, healthy spare left. Label another node npugate.io/spare=true.
