# Four 910C nodes hold 64 dies, which cannot be cut into blocks of 48. Huawei's scheduler would leave it waiting.
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: pretrain
  labels:
    framework: pytorch
  annotations:
    huawei.com/schedule_policy: chip2-node16-sp
    sp-block: "48"
spec:
  schedulerName: volcano
  replicaSpecs:
    Master:
      replicas: 1
      template: &whole-node
        spec:
          containers:
            - name: ascend
              image: ubuntu:24.04
              resources:
                limits:
                  huawei.com/Ascend910: 16
    Worker:
      replicas: 3
      template: *whole-node
