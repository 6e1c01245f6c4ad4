# Three 910C dies would split a module. Ask for 2 or 4.
apiVersion: v1
kind: Pod
metadata:
  name: odd-count
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          huawei.com/Ascend910C: 3
