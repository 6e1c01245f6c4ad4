# Prometheus recording rules for who booked how much, and what stood idle. Booked does not mean busy:
# npugate does not see what a pod does with its devices. A slice counts by its core share.
groups:
  - name: npugate-usage
    interval: 1m  # The hours below, and the dashboard's, count 60 samples to the hour.
    rules:
      - record: namespace_chip:npugate_devices:sum
        # max, since two replicas can both be scraped while one takes over from the other.
        expr: |
          sum by (namespace, chip) (
            label_replace(
              max by (namespace, node, device_type) (npugate_namespace_cores),
              "chip", "$1", "device_type", "(.*)")
          ) / 100
      - record: namespace_chip:npugate_device_hours:1h
        expr: sum_over_time(namespace_chip:npugate_devices:sum[1h]) / 60
      - record: namespace_chip:npugate_device_hours:1d
        expr: sum_over_time(namespace_chip:npugate_devices:sum[1d]) / 60
      # Would more nodes help? Only if devices are waited for while few are usable, stranded or unavailable.
      - record: chip_state:npugate_devices:sum
        expr: |
          sum by (chip, state) (max by (node, chip, state) (npugate_node_idle_devices))
            or label_replace(max by (chip) (npugate_waiting_devices), "state", "waiting", "", "")
      - record: chip_state:npugate_device_hours:1d
        expr: sum_over_time(chip_state:npugate_devices:sum[1d]) / 60
