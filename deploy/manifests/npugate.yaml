# Written by `make manifests`. Change the chart, not this file.
---
# Source: npugate/templates/services.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: npugate
      app.kubernetes.io/component: admission
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8443, protocol: TCP}]
    - ports: [{port: 9395, protocol: TCP}]
      from: [{"podSelector":{}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"monitoring"}}}]
---
# Source: npugate/templates/services.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: npugate
      app.kubernetes.io/component: scheduler
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9395, protocol: TCP}]
      from: [{"podSelector":{}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"monitoring"}}}]

---
# Source: npugate/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: npugate
      app.kubernetes.io/component: admission
---
# Source: npugate/templates/services.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: npugate
      app.kubernetes.io/component: scheduler
---
# Source: npugate/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
---
# Source: npugate/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
---
# Source: npugate/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: npugate
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
data:
  device-config.yaml: |
    # The built-in catalogue. The chart needs its own copy to name these resources to Kubernetes.
    vnpus:
      hamiVnpuCore: false
      configs:
        - commonWord: Ascend910A
          chipName: 910A
          resourceName: huawei.com/Ascend910A
          resourceMemoryName: huawei.com/Ascend910A-memory
          resourceCoreName: huawei.com/Ascend910A-core
          memoryAllocatable: 32768
          memoryCapacity: 32768
          aiCore: 30
          templates:
            - {name: vir02, memory: 2184, aiCore: 2}
            - {name: vir04, memory: 4369, aiCore: 4}
            - {name: vir08, memory: 8738, aiCore: 8}
            - {name: vir16, memory: 17476, aiCore: 16}
        - commonWord: Ascend910B2
          chipName: 910B2
          resourceName: huawei.com/Ascend910B2
          resourceMemoryName: huawei.com/Ascend910B2-memory
          resourceCoreName: huawei.com/Ascend910B2-core
          memoryAllocatable: 65536
          memoryCapacity: 65536
          aiCore: 24
          aiCPU: 6
          templates:
            - {name: vir03_1c_8g, memory: 8192, aiCore: 3, aiCPU: 1}
            - {name: vir06_1c_16g, memory: 16384, aiCore: 6, aiCPU: 1}
            - {name: vir12_3c_32g, memory: 32768, aiCore: 12, aiCPU: 3}
        - commonWord: Ascend910B3
          chipName: 910B3
          resourceName: huawei.com/Ascend910B3
          resourceMemoryName: huawei.com/Ascend910B3-memory
          resourceCoreName: huawei.com/Ascend910B3-core
          memoryAllocatable: 65536
          memoryCapacity: 65536
          aiCore: 20
          aiCPU: 7
          templates:
            - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
            - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
        - commonWord: Ascend910B4-1
          chipName: 910B4-1
          resourceName: huawei.com/Ascend910B4-1
          resourceMemoryName: huawei.com/Ascend910B4-1-memory
          resourceCoreName: huawei.com/Ascend910B4-1-core
          memoryAllocatable: 65536
          memoryCapacity: 65536
          aiCore: 20
          aiCPU: 7
          templates:
            - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
            - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
        - commonWord: Ascend910B4
          chipName: 910B4
          resourceName: huawei.com/Ascend910B4
          resourceMemoryName: huawei.com/Ascend910B4-memory
          resourceCoreName: huawei.com/Ascend910B4-core
          memoryAllocatable: 32768
          memoryCapacity: 32768
          aiCore: 20
          aiCPU: 7
          templates:
            - {name: vir05_1c_8g, memory: 8192, aiCore: 5, aiCPU: 1}
            - {name: vir10_3c_16g, memory: 16384, aiCore: 10, aiCPU: 3}
        - commonWord: Ascend310P
          chipName: 310P3
          resourceName: huawei.com/Ascend310P
          resourceMemoryName: huawei.com/Ascend310P-memory
          resourceCoreName: huawei.com/Ascend310P-core
          memoryAllocatable: 21527
          memoryCapacity: 24576
          aiCore: 8
          aiCPU: 7
          templates:
            - {name: vir01, memory: 3072, aiCore: 1, aiCPU: 1}
            - {name: vir02, memory: 6144, aiCore: 2, aiCPU: 2}
            - {name: vir04, memory: 12288, aiCore: 4, aiCPU: 4}
        - commonWord: Ascend910C
          chipName: Ascend910
          resourceName: huawei.com/Ascend910C
          resourceMemoryName: huawei.com/Ascend910C-memory
          resourceCoreName: huawei.com/Ascend910C-core
          memoryAllocatable: 65536
          memoryCapacity: 65536
          aiCore: 20
          aiCPU: 7
          superPod: true
          templates:
            - {name: vir05_1c_16g, memory: 16384, aiCore: 5, aiCPU: 1}
            - {name: vir10_3c_32g, memory: 32768, aiCore: 10, aiCPU: 3}
    amd:
      resourceCountName: amd.com/gpu
      resourceMemoryName: amd.com/gpumem
      resourceCoreName: amd.com/gpucores
  flags: |-
    --scheduler-name=npugate
    --node-scheduler-policy=least-waste
    --gpu-scheduler-policy=least-waste
    --cordon-after=3
    --reserve-after=10m
    --reserve-for=2h
    --gang-timeout=2m
  plugin-config: kube-system/hami-scheduler-device/device-config.yaml
  policy.yaml: |
    trusted:
      groups:
      - system:nodes
      - system:masters
      - kubeadm:cluster-admins
      serviceAccountNamespaces:
      - kube-system
      - volcano-system
      users: []
    vendors:
    - ascend
    version: 1

---
# Source: npugate/templates/scheduler.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    # By default a large cluster is only sampled, and the sample may miss the one node that has the devices.
    percentageOfNodesToScore: 100
    # Pods that back off are tried only while no new pod waits. Before 1.34 these lines delay them: remove both there.
    podInitialBackoffSeconds: 60
    podMaxBackoffSeconds: 60
    clientConnection:
      qps: 500
      burst: 1000
    leaderElection:
      leaderElect: true
      resourceName: npugate-scheduler
      resourceNamespace: "npugate-system"
    profiles:
      - schedulerName: "npugate"
        pluginConfig:
          # The extender counts these. It has no managedResources, so that it also sees a gang's members with no device.
          - name: NodeResourcesFit
            args:
              ignoredResources: ["huawei.com/Ascend910A","huawei.com/Ascend910A-memory","huawei.com/Ascend910A-core","huawei.com/Ascend910B2","huawei.com/Ascend910B2-memory","huawei.com/Ascend910B2-core","huawei.com/Ascend910B3","huawei.com/Ascend910B3-memory","huawei.com/Ascend910B3-core","huawei.com/Ascend910B4-1","huawei.com/Ascend910B4-1-memory","huawei.com/Ascend910B4-1-core","huawei.com/Ascend910B4","huawei.com/Ascend910B4-memory","huawei.com/Ascend910B4-core","huawei.com/Ascend310P","huawei.com/Ascend310P-memory","huawei.com/Ascend310P-core","huawei.com/Ascend910C","huawei.com/Ascend910C-memory","huawei.com/Ascend910C-core"]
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
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: npugate-admission
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes, pods, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  # kubectl scale sends only a count, so the workload is read for its pods.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [npugate]
    verbs: [get, update]
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: npugate-scheduler
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  # The device plugin's config, to notice when it differs from npugate's copy.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: ["hami-scheduler-device"]
    verbs: [get]
  # A Job knows which members of its gang are done, after their pods have been deleted.
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  # These may make a gang's later members only once the first one runs, or replace a whole gang.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: npugate-admission
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "npugate-admission"}
subjects:
  - {kind: ServiceAccount, name: npugate-admission, namespace: "npugate-system"}
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: npugate-scheduler
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "npugate-scheduler"}
subjects:
  - {kind: ServiceAccount, name: npugate-scheduler, namespace: "npugate-system"}
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: npugate-kube-scheduler
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: npugate-scheduler, namespace: "npugate-system"}
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: npugate-volume-scheduler
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: npugate-scheduler, namespace: "npugate-system"}

---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [npugate-certificates], verbs: [get, update]}
  # RBAC cannot limit a create to one name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [npugate-scheduler, npugate-metrics]
    verbs: [get, update]
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "npugate-admission"}
subjects:
  - {kind: ServiceAccount, name: npugate-admission, namespace: "npugate-system"}
---
# Source: npugate/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "npugate-scheduler"}
subjects:
  - {kind: ServiceAccount, name: npugate-scheduler, namespace: "npugate-system"}
---
# Source: npugate/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/component: admission
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: status, port: 9395, targetPort: status}
---
# Source: npugate/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/component: scheduler
  ports:
    - {name: status, port: 9395, targetPort: status}
---
# Source: npugate/templates/admission.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: npugate-admission
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: npugate
      app.kubernetes.io/component: admission
  template:
    metadata:
      labels:
        app.kubernetes.io/name: npugate
        app.kubernetes.io/instance: "npugate"
        app.kubernetes.io/version: "0.1.0"
        app.kubernetes.io/component: admission
        # These pods must start while no webhook answers.
        hami.io/webhook: ignore
    spec:
      serviceAccountName: npugate-admission
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: npugate
              app.kubernetes.io/component: admission
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: npugate
              app.kubernetes.io/component: admission
      terminationGracePeriodSeconds: 40
      containers:
        - name: admission
          args:
            - serve
            - admission
            - --listen=:8443
            - --status-listen=:9395
            - --config=/etc/npugate/config/policy.yaml
            - --device-config-file=/etc/npugate/config/device-config.yaml
            - --in-cluster
            - --namespace=npugate-system
            - --node-lock-timeout=5m
            - --log-level=info
            - --scheduler-name=npugate
            - --node-scheduler-policy=least-waste
            - --gpu-scheduler-policy=least-waste
            - --cordon-after=3
            - --reserve-after=10m
            - --reserve-for=2h
            - --gang-timeout=2m
            - --drain=10s
            - --tls-secret=npugate-certificates
            - --webhook-configuration=npugate
            - --tls-host=npugate-admission.npugate-system.svc
            - --tls-lifetime=2160h
          image: "localhost/npugate:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 2
          ports:
            - {name: https, containerPort: 8443}
            - {name: status, containerPort: 9395}
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"192Mi"}}
          volumeMounts:
            - {name: config, mountPath: /etc/npugate/config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: npugate}}

---
# Source: npugate/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: npugate-scheduler
  namespace: "npugate-system"
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: npugate
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: npugate
        app.kubernetes.io/instance: "npugate"
        app.kubernetes.io/version: "0.1.0"
        app.kubernetes.io/component: scheduler
        # These pods must start while no webhook answers.
        hami.io/webhook: ignore
      annotations:
        npugate.io/config-checksum: 16755ddbccc5a08757078bae99210812728abbd4dd6fbc8a67438820774ddd8a
    spec:
      serviceAccountName: npugate-scheduler
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: npugate
              app.kubernetes.io/component: scheduler
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: npugate
              app.kubernetes.io/component: scheduler
      terminationGracePeriodSeconds: 40
      containers:
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            # Its port serves only probes here, so it needs no right to read kube-system's client CAs.
            - --authentication-skip-lookup=true
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          volumeMounts:
            - {name: kube-scheduler, mountPath: /etc/kube-scheduler, readOnly: true}
        - name: extender
          args:
            - serve
            - scheduler
            - --listen=127.0.0.1:9444
            - --status-listen=:9395
            - --config=/etc/npugate/config/policy.yaml
            - --device-config-file=/etc/npugate/config/device-config.yaml
            - --in-cluster
            - --namespace=npugate-system
            - --node-lock-timeout=5m
            - --log-level=info
            - --scheduler-name=npugate
            - --node-scheduler-policy=least-waste
            - --gpu-scheduler-policy=least-waste
            - --cordon-after=3
            - --reserve-after=10m
            - --reserve-for=2h
            - --gang-timeout=2m
            - --metrics-lease=npugate-metrics
            - --plugin-config=kube-system/hami-scheduler-device/device-config.yaml
          image: "localhost/npugate:0.1.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 2
          ports:
            - {name: status, containerPort: 9395}
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"200m","memory":"256Mi"}}
          volumeMounts:
            - {name: config, mountPath: /etc/npugate/config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: npugate}}
        - {name: kube-scheduler, configMap: {name: npugate-scheduler}}

---
# Source: npugate/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: npugate
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: opted-out-pods.mutate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /mutate/allocations}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: In, values: [ignore]}]
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: carries-an-allocation
        expression: |-
          has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
          has(object.metadata.annotations) && (
            ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
            object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
  - name: opted-out-namespaces.mutate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /mutate/allocations}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: In, values: [ignore]}]
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: carries-an-allocation
        expression: |-
          has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
          has(object.metadata.annotations) && (
            ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
            object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
  - name: devices.mutate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: asks-for-a-device-or-carries-an-allocation
        expression: |-
          (has(object.metadata.annotations) && ("npugate.io/gang-size" in object.metadata.annotations || "npugate.io/gang" in object.metadata.annotations || "npugate.io/workload-gang" in object.metadata.annotations) ||
          object.spec.containers != null && object.spec.containers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0"))) ||
          has(object.spec.initContainers) && object.spec.initContainers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0")))) ||
          has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
          has(object.metadata.annotations) && (
            ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
            object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
  - name: others.mutate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    failurePolicy: Ignore
    timeoutSeconds: 3
    # LeaderWorkerSet's own webhook labels its pods, and may run after this one.
    reinvocationPolicy: IfNeeded
    matchConditions:
      # One condition, since the API server runs them all even after one is false.
      - name: names-an-npu-a-gang-or-overwrite-env
        expression: |-
          (
            has(object.spec.schedulingGroup) ||
            has(object.metadata.labels) && ("leaderworkerset.sigs.k8s.io/group-key" in object.metadata.labels || "leaderworkerset.sigs.k8s.io/name" in object.metadata.labels || "scheduling.x-k8s.io/pod-group" in object.metadata.labels) ||
            has(object.metadata.annotations) && ("hami.io/overwrite-env" in object.metadata.annotations || "hami.io/overwrite-env-containers" in object.metadata.annotations) ||
            object.spec.containers != null && object.spec.containers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name.contains("/") && ["huawei.com/ascend", "huawei.com/npu"].exists(start, name.lowerAscii().startsWith(start)))) ||
            has(object.spec.initContainers) && object.spec.initContainers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name.contains("/") && ["huawei.com/ascend", "huawei.com/npu"].exists(start, name.lowerAscii().startsWith(start))))
          ) &&
          !(has(object.metadata.annotations) && ("npugate.io/gang-size" in object.metadata.annotations || "npugate.io/gang" in object.metadata.annotations || "npugate.io/workload-gang" in object.metadata.annotations) ||
          object.spec.containers != null && object.spec.containers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0"))) ||
          has(object.spec.initContainers) && object.spec.initContainers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0"))))
  - name: reapply.mutate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: was-mutated
        expression: |-
          "hami.io/overwrite-env" in oldObject.metadata.?annotations.orValue({}) ||
          "hami.io/overwrite-env-containers" in oldObject.metadata.?annotations.orValue({}) ||
          (has(oldObject.metadata.annotations) && ("npugate.io/gang-size" in oldObject.metadata.annotations || "npugate.io/gang" in oldObject.metadata.annotations || "npugate.io/workload-gang" in oldObject.metadata.annotations) ||
          oldObject.spec.containers != null && oldObject.spec.containers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0"))) ||
          has(oldObject.spec.initContainers) && oldObject.spec.initContainers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0"))))
      - name: undoes-a-mutation
        expression: |-
          object.spec.?schedulerName != oldObject.spec.?schedulerName ||
          oldObject.spec.?nodeSelector.orValue({}).exists(key, !(key in object.spec.?nodeSelector.orValue({}))) ||
          (object.metadata.?annotations[?"huawei.com/vnpu-mode"].orValue("-") == "" &&
            oldObject.metadata.?annotations[?"huawei.com/vnpu-mode"].orValue("") != "") ||
          [[object, oldObject].map(pod, [pod.spec.?initContainers.orValue([]), pod.spec.?containers.orValue([])].map(containers,
            containers == null ? [] : containers.map(c, [c.?resources.orValue({}), c.?env.orValue([])])))].exists(pods, pods[0] != pods[1])
  - name: queued.mutate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /mutate}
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
---
# Source: npugate/templates/webhooks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: npugate
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
webhooks:
  - name: devices.validate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /validate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: asks-for-a-device-or-carries-an-allocation
        expression: |-
          (has(object.metadata.annotations) && ("npugate.io/gang-size" in object.metadata.annotations || "npugate.io/gang" in object.metadata.annotations || "npugate.io/workload-gang" in object.metadata.annotations) ||
          object.spec.containers != null && object.spec.containers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0"))) ||
          has(object.spec.initContainers) && object.spec.initContainers.exists(c, has(c.resources.requests) && c.resources.requests.exists(name, name in ["huawei.com/Ascend910A", "huawei.com/Ascend910A-memory", "huawei.com/Ascend910A-core", "huawei.com/Ascend910B2", "huawei.com/Ascend910B2-memory", "huawei.com/Ascend910B2-core", "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory", "huawei.com/Ascend910B3-core", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4-1-memory", "huawei.com/Ascend910B4-1-core", "huawei.com/Ascend910B4", "huawei.com/Ascend910B4-memory", "huawei.com/Ascend910B4-core", "huawei.com/Ascend310P", "huawei.com/Ascend310P-memory", "huawei.com/Ascend310P-core", "huawei.com/Ascend910C", "huawei.com/Ascend910C-memory", "huawei.com/Ascend910C-core"] && (c.resources.requests[name] != "0" || c.resources.?limits[?name].orValue("0") != "0")))) ||
          has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
          has(object.metadata.annotations) && (
            ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
            object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
  - name: opted-out-pods.validate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /validate/allocations}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: In, values: [ignore]}]
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: carries-an-allocation
        expression: |-
          has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
          has(object.metadata.annotations) && (
            ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
            object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
  - name: opted-out-namespaces.validate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /validate/allocations}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: In, values: [ignore]}]
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: carries-an-allocation
        expression: |-
          has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
          has(object.metadata.annotations) && (
            ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
            object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
  - name: allocations.validate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /validate/allocations}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE], scope: Namespaced}
    failurePolicy: Fail
    timeoutSeconds: 10
    matchConditions:
      - name: an-untrusted-account-changes-an-allocation
        expression: |-
          !(
            ["system:serviceaccount:kube-system:", "system:serviceaccount:volcano-system:", "system:serviceaccount:npugate-system:"].exists(prefix, request.userInfo.?username.orValue("").startsWith(prefix)) ||
            request.userInfo.?groups.orValue([]).exists(group, group in ["system:nodes", "system:masters", "kubeadm:cluster-admins"])
          ) && (request.operation == "UPDATE" ? (
            object.metadata.?labels[?"hami.io/vgpu-node"] != oldObject.metadata.?labels[?"hami.io/vgpu-node"] ||
            [object.metadata.?annotations.orValue({})].exists(after, [oldObject.metadata.?annotations.orValue({})].exists(before,
              ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C", "huawei.com/vnpu-mode"].exists(key, after[?key] != before[?key]) ||
              [after, before].exists(annotations, annotations.exists(key,
                key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated")) && after[?key] != before[?key]))))
          ) : (
            "huawei.com/vnpu-mode" in object.metadata.?annotations.orValue({}) ||
            has(object.metadata.labels) && ("hami.io/vgpu-node" in object.metadata.labels) ||
            has(object.metadata.annotations) && (
              ["hami.io/vgpu-node", "hami.io/vgpu-time", "hami.io/bind-time", "hami.io/bind-phase", "predicate-time", "hami.io/amd-cu-allocated", "npugate.io/sharing", "npugate.io/preempting", "npugate.io/plan", "npugate.io/missing-members", "huawei.com/Ascend910A", "huawei.com/Ascend910B2", "huawei.com/Ascend910B3", "huawei.com/Ascend910B4-1", "huawei.com/Ascend910B4", "huawei.com/Ascend310P", "huawei.com/Ascend910C"].exists(key, key in object.metadata.annotations) ||
              object.metadata.annotations.exists(key, key.startsWith("hami.io/") && (key.endsWith("-devices-to-allocate") || key.endsWith("-devices-allocated"))))
          ))
  - name: workloads.validate.npugate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {name: npugate-admission, namespace: "npugate-system", port: 443, path: /validate}
    rules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*"]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - {apiGroups: [apps], apiVersions: ["*"], resources: ["*/scale"], operations: [UPDATE], scope: Namespaced}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], resources: ["*/scale"], operations: [UPDATE], scope: Namespaced}
      - {apiGroups: [""], apiVersions: [v1], resources: [resourcequotas], operations: [CREATE, UPDATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    objectSelector:
      matchExpressions: [{key: hami.io/webhook, operator: NotIn, values: [ignore]}]
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: new-or-changed-spec-of-a-workload-or-quota
        expression: |-
          (request.resource.resource == "resourcequotas" || request.resource.group in ["apps", "batch"] ||
            (request.resource.group.contains(".") && !request.resource.group.endsWith(".k8s.io") &&
              request.resource.group != "kueue.x-k8s.io")) &&
          has(object.spec) && (request.operation == "CREATE" || object.?spec != oldObject.?spec ||
            [object, oldObject].exists(side, side.metadata.?annotations.orValue({}).exists(key,
              ["sp-block", "huawei.com/", "hami.io/", "amd.com/", "npugate.io/"].exists(start, key.startsWith(start)) &&
              object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])))

---
# Source: npugate/templates/priority.yaml
# Under load the API server then serves the scheduler as it does kube-scheduler, ahead of other accounts.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: npugate-scheduler
  labels:
    app.kubernetes.io/name: npugate
    app.kubernetes.io/instance: "npugate"
    app.kubernetes.io/version: "0.1.0"
spec:
  matchingPrecedence: 800
  priorityLevelConfiguration: {name: "workload-high"}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: npugate-scheduler, namespace: "npugate-system"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
