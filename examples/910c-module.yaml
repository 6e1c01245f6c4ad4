# A 910C's dies come in modules of two, so this request for one die becomes a request for two.
apiVersion: v1
kind: Pod
metadata:
  name: module
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910C: 1
