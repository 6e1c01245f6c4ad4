# Half the compute units of an AMD GPU, and 16384 MiB. The chart needs amd.enabled=true for this.
apiVersion: v1
kind: Pod
metadata:
  name: amd-share
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          amd.com/gpu: 1
          amd.com/gpumem: 16384
          amd.com/gpucores: 50
