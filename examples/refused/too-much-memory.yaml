# A 910B4 has 32768 MiB.
apiVersion: v1
kind: Pod
metadata:
  name: too-much-memory
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910B4: 1
          huawei.com/Ascend910B4-memory: 40000
