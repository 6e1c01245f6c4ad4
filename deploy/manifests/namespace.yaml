apiVersion: v1
kind: Namespace
metadata:
  name: npugate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
