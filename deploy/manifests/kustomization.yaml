# kubectl apply -k deploy/manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - npugate.yaml # written by `make manifests`
images:
  - name: localhost/npugate
    newName: localhost/npugate # where you pushed your build
  - name: registry.k8s.io/kube-scheduler
    newTag: v1.34.3 # your cluster's version; before 1.34, also remove the back-off lines in npugate.yaml
