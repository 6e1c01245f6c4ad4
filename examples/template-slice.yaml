# A hardware slice. The memory, in MiB, rounds up to the smallest template that holds it: 16384.
apiVersion: v1
kind: Pod
metadata:
  name: template-slice
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910B3: 1
          huawei.com/Ascend910B3-memory: 16000
