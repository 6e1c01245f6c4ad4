# A software slice of any size: 10240 MiB and 30 % of the cores. Asking for cores selects hami-core mode.
apiVersion: v1
kind: Pod
metadata:
  name: soft-slice
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910B3: 1
          huawei.com/Ascend910B3-memory: 10240
          huawei.com/Ascend910B3-core: 30
