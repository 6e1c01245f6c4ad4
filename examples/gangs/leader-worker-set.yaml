# Two replicas of two nodes. Each is a gang with nothing more written; sp-block keeps it in one SuperPod.
# It needs the LeaderWorkerSet operator.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        annotations:
          sp-block: "32"
      spec:
        containers:
          - name: server
            image: ubuntu:24.04
            command: [sleep, infinity]
            resources:
              limits:
                huawei.com/Ascend910C: 16
