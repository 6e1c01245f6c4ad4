# One vLLM server over two whole nodes of one SuperPod. It needs the LeaderWorkerSet operator.
# Choose an image tag that suits your driver.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: vllm
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate:
      metadata:
        annotations:
          sp-block: "32"
      spec:
        containers:
          - name: server
            image: quay.io/ascend/vllm-ascend:v0.11.0-a3
            command: [sh, -c]
            args:
              - >-
                [ "$LWS_WORKER_INDEX" = 0 ] || role="--headless --data-parallel-start-rank=$LWS_WORKER_INDEX";
                exec vllm serve Qwen/Qwen3-235B-A22B $role --tensor-parallel-size=16 --enable-expert-parallel
                --data-parallel-size=2 --data-parallel-size-local=1 --data-parallel-address="$LWS_LEADER_ADDRESS"
            resources:
              limits:
                huawei.com/Ascend910C: 16
            volumeMounts: [{name: shared-memory, mountPath: /dev/shm}]
        volumes: [{name: shared-memory, emptyDir: {medium: Memory}}]
