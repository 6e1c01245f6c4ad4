# Admission only, in front of Volcano and Huawei's own device plugin. See docs/huawei.md.
scheduler:
  enabled: false
policy:
  # No chip is handed to HAMi's plugins, so no pod gets a mode, a selector or another scheduler.
  vendors: []
