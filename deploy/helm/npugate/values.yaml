image:
  # Required. No image is published: build the Dockerfile and push it to a registry of your own.
  repository: ""
  # Empty means the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The chip catalogue, in the form of HAMi's device-config.yaml. With neither source, the chart's own copy is used.
deviceConfig:
  # helm ... --set-file deviceConfig.text=device-config.yaml
  text: ""
  # The ConfigMap that the device plugin reads, usually hami-scheduler-device. Each install and upgrade copies it.
  existingConfigMap:
    name: ""
    namespace: kube-system
    key: device-config.yaml

amd:
  # Off by default, because amd.com/gpu is also the name that AMD's stock plugin advertises.
  enabled: false

# Merged into the policy file. The accounts under `trusted` also bypass the webhook that guards allocations.
policy: {}

admission:
  replicas: 2
  # How long a stopping replica goes on serving, so that the Service can drop it first.
  drainSeconds: 10
  # API groups whose workloads are checked. "*" is apps, batch and every custom group; [] checks none.
  workloadGroups: ["*"]
  # Refuses pods with the opt-out label, and device pods that npugate would not place, outside trusted namespaces.
  forbidOptOut: false
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

scheduler:
  # false installs admission only, in front of another scheduler.
  enabled: true
  # The schedulerName that device pods are given. Empty means npugate. With admission only, it means
  # the first of policy.allocateFor, or else hami-scheduler.
  name: ""
  replicas: 2
  # Lets a pod that does not fit evict pods of lower priority, and grants the right to evict.
  # Under Kueue, it also lets a job within its share have borrowers requeued.
  preemption: false
  # Room is reserved for a request that has waited this long; 0 reserves none. It is given up after reserveFor.
  reserveAfter: 10m
  reserveFor: 2h
  # How long room is reserved for a gang's missing members.
  gangTimeout: 2m
  # Evicts a gang that is still partial after that, and grants the right to evict.
  evictPartialGangs: false
  # Evicts a pod whose device has failed, once its replacement has room, and grants the right to evict.
  replaceFailed: false
  # A device that fails this often within a day is cordoned; 0 cordons none.
  cordonAfter: 3
  # How nodes and devices are chosen: least-waste, binpack or spread.
  nodePolicy: least-waste
  devicePolicy: least-waste
  nodeLockTimeout: 5m
  legacyMetrics: false
  # Leaves out the series for single devices and containers. The shipped dashboard and alerts need none of them.
  compactMetrics: false
  # Names no pod or gang on the status port: the metrics are compact, and there is no API.
  anonymousStatus: false
  # The API server's priority level for the scheduler's calls, which is kube-scheduler's. Empty adds no FlowSchema.
  priorityLevel: workload-high
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 1Gi}
  kubeScheduler:
    image:
      repository: registry.k8s.io/kube-scheduler
      # Empty means the cluster's own version.
      tag: ""
    # kube-scheduler's default client rate would cap it at 50 pods a second.
    qps: 500
    burst: 1000
    # From 1.34, this lets new pods pass a burst of waiting ones. A bind that fails for good also waits this long.
    initialBackoffSeconds: 60
    # More arguments, such as the cluster's own --feature-gates. Leave GenericWorkload and GangScheduling off.
    extraArgs: []
    resources:
      requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

kueue:
  # Serves the AdmissionCheck npugate, for ClusterQueues to name. Install Kueue first.
  enabled: false

certificates:
  # selfManaged, certManager or secret.
  mode: selfManaged
  # Of each serving certificate, in the first two modes.
  lifetime: 2160h
  # certManager: an issuer of your own, as {kind, name}. Empty makes a private CA.
  issuerRef: {}
  # secret: a Secret in the release's namespace with tls.crt and tls.key.
  secretName: ""
  # secret: the PEM of the CAs to trust. Empty means the Secret's ca.crt.
  caBundle: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the webhooks. Empty means anyone, since API servers' addresses vary.
  webhookFrom: []
  # Peers that may read the status ports, besides the release's own namespace.
  statusFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

logLevel: info
priorityClassName: system-cluster-critical
podAnnotations: {}
