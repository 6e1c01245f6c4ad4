# PyTorch on four nodes, which start together and lie in one SuperPod. Give it your own image and script.
apiVersion: v1
kind: Service
metadata:
  name: pretrain
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: pretrain}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A rank that fails takes the others with it, so each needs retries of its own.
  backoffLimitPerIndex: 10
  template:
    metadata:
      annotations:
        npugate.io/gang-size: "4"
        sp-block: "64"
    spec:
      subdomain: pretrain
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.example/pretrain:1
          command: [sh, -c]
          args:
            - >-
              exec torchrun --nnodes=4 --nproc-per-node=16 --node-rank="$JOB_COMPLETION_INDEX"
              --master-addr=pretrain-0.pretrain train.py
          resources:
            limits:
              huawei.com/Ascend910C: 16
          volumeMounts: [{name: shared-memory, mountPath: /dev/shm}]
      volumes: [{name: shared-memory, emptyDir: {medium: Memory}}]
