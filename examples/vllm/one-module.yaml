# vLLM on one 910C module, with the model split over its two dies. Choose an image tag that suits your driver.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  selector:
    matchLabels: {app: vllm}
  # The new pod may need the old one's module.
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      containers:
        - name: server
          image: quay.io/ascend/vllm-ascend:v0.11.0-a3
          command: [vllm, serve, Qwen/Qwen3-32B, --tensor-parallel-size=2]
          ports: [{containerPort: 8000}]
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          resources:
            limits:
              huawei.com/Ascend910C: 2
          volumeMounts: [{name: shared-memory, mountPath: /dev/shm}]
      volumes: [{name: shared-memory, emptyDir: {medium: Memory}}]
