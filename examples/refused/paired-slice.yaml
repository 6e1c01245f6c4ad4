# A template slice needs separated dies. On paired ones, use hami-core mode.
apiVersion: v1
kind: Pod
metadata:
  name: paired-slice
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910C: 1
          huawei.com/Ascend910C-memory: 16384
