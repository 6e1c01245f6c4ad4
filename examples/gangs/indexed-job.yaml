# Four nodes that start together. Ranks 0 and 1 share a SuperPod, and so do ranks 2 and 3.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        npugate.io/gang-size: "4"
        sp-block: "32"
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: ubuntu:24.04
          command: [sleep, "600"]
          resources:
            limits:
              huawei.com/Ascend910C: 16
