# Three teams share eight 910C nodes and one 910B3 node. Each may borrow what the others leave idle, and gets its own
# share back when it asks. Kueue puts a job with no queue into its namespace's LocalQueue named default.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: ascend-910c
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: ascend-910b3
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: vision
spec:
  cohortName: npus
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: vision}
  admissionChecksStrategy:
    admissionChecks: [{name: npugate}]
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [huawei.com/Ascend910C]
      flavors:
        - name: ascend-910c
          resources:
            - {name: huawei.com/Ascend910C, nominalQuota: 64}
    - coveredResources: [npugate.io/Ascend910B3-memory, npugate.io/Ascend910B3-core]
      flavors:
        - name: ascend-910b3
          resources:
            - {name: npugate.io/Ascend910B3-memory, nominalQuota: 262144}    # 4 devices
            - {name: npugate.io/Ascend910B3-core, nominalQuota: 400}
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: vision
spec:
  clusterQueue: vision
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: speech
spec:
  cohortName: npus
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: speech}
  admissionChecksStrategy:
    admissionChecks: [{name: npugate}]
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [huawei.com/Ascend910C]
      flavors:
        - name: ascend-910c
          resources:
            - {name: huawei.com/Ascend910C, nominalQuota: 32}
    - coveredResources: [npugate.io/Ascend910B3-memory, npugate.io/Ascend910B3-core]
      flavors:
        - name: ascend-910b3
          resources:
            - {name: npugate.io/Ascend910B3-memory, nominalQuota: 131072}    # 2 devices
            - {name: npugate.io/Ascend910B3-core, nominalQuota: 200}
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: speech
spec:
  clusterQueue: speech
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: search
spec:
  cohortName: npus
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: search}
  admissionChecksStrategy:
    admissionChecks: [{name: npugate}]
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [huawei.com/Ascend910C]
      flavors:
        - name: ascend-910c
          resources:
            - {name: huawei.com/Ascend910C, nominalQuota: 32}
    - coveredResources: [npugate.io/Ascend910B3-memory, npugate.io/Ascend910B3-core]
      flavors:
        - name: ascend-910b3
          resources:
            - {name: npugate.io/Ascend910B3-memory, nominalQuota: 131072}    # 2 devices
            - {name: npugate.io/Ascend910B3-core, nominalQuota: 200}
---
apiVersion: v1
kind: Namespace
metadata:
  name: search
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
  namespace: search
spec:
  clusterQueue: search
