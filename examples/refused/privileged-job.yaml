# A privileged container sees every NPU of its node. The Job is refused at once, before it makes a pod.
apiVersion: batch/v1
kind: Job
metadata:
  name: privileged-job
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ubuntu:24.04
          securityContext:
            privileged: true
          resources:
            limits:
              huawei.com/Ascend910C: 2
