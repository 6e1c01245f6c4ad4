# Three whole modules: admitted, but it waits while a node has fewer free.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910C: 6
