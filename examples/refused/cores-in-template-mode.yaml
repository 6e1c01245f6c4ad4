# A template fixes its own cores. Only hami-core mode takes a percentage.
apiVersion: v1
kind: Pod
metadata:
  name: cores-in-template-mode
  annotations:
    huawei.com/vnpu-mode: template
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910B3: 1
          huawei.com/Ascend910B3-core: 30
