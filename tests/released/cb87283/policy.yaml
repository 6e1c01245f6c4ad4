defaultMode: template
extraModes:
- partner
maxDevicesPerNode:
  Ascend910B3: 8
namespaces:
  research:
    defaultMode: hami-core
    rules:
      privileged: deny
nodeSelectors:
- labels:
    ascend: "on"
  vendors:
  - ascend
- chips:
  - Ascend910B3
  labels:
    hami-vnpu-core: "true"
  modes:
  - hami-core
  namespaces:
  - research
  vendors:
  - ascend
rules:
  memory-rounded: "off"
  privileged: warn
  unequal-slices: deny
trusted:
  groups:
  - system:nodes
  - system:masters
  serviceAccountNamespaces:
  - kube-system
  - volcano-system
  users:
  - operator
vendors:
- ascend
- amd
version: 1
