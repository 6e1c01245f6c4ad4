# Add this to Kueue's own Configuration, and restart Kueue. It is not a manifest.
resources:
  # The queues count 910C in dies, and leave CPU and memory to the scheduler.
  excludeResourcePrefixes: [cpu, memory, ephemeral-storage, hugepages-, huawei.com/Ascend910C-]
  transformations:
    # Together these two charge devices x MiB. A pod that names no memory holds whole devices: Kueue then has
    # nothing to multiply by, so the first alone charges 65536 MiB for each.
    - input: huawei.com/Ascend910B3
      strategy: Replace
      multiplyBy: huawei.com/Ascend910B3-memory
      outputs: {npugate.io/Ascend910B3-memory: 65536}
    - input: huawei.com/Ascend910B3-memory
      strategy: Replace
      multiplyBy: huawei.com/Ascend910B3
      outputs: {npugate.io/Ascend910B3-memory: -65535}
    - input: huawei.com/Ascend910B3-core
      strategy: Replace
      multiplyBy: huawei.com/Ascend910B3
      outputs: {npugate.io/Ascend910B3-core: 1}
