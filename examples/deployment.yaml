# Two replicas, each with two 910C modules. The Deployment is checked as it is applied; only its pods are changed.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels:
      app: inference
  template:
    metadata:
      labels:
        app: inference
    spec:
      containers:
        - name: server
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits:
              huawei.com/Ascend910C: 4
