# A queued job of two nodes. It is a gang with nothing more written, and sp-block keeps it in one SuperPod.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: default
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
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
