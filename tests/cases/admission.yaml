# Admission cases. Each pod is created under the built-in catalogue and the default policy.
# A resource name without a slash is short for huawei.com/<name>.
#
# The pod:
#   containers    named c0, c1, ... in this order. `ask` holds the limits, `kind` is init or sidecar
#                 (app if absent), and `with` is merged into the container.
#   annotations, labels, spec    merged into the pod.
#
# The outcome; a key that is absent is not checked:
#   limits        each container's limits afterwards, which its requests must equal.
#   mode, selector, scheduler    vnpu-mode, nodeSelector and schedulerName afterwards; null means unset.
#   gone          annotations that the pod no longer has.
#   warns         fragments of the warnings.
#   denied        fragments of the denial. Without this key the pod is admitted.

- name: one 910C becomes a module
  containers: [{ask: {Ascend910C: 1}}]
  limits: [{Ascend910C: 2, Ascend910C-memory: 65536}]
  mode: template
  selector: {ascend: "on"}
  scheduler: npugate
  warns: [Ascend910C]
- name: an even count stays
  containers: [{ask: {Ascend910C: 4}}]
  limits: [{Ascend910C: 4, Ascend910C-memory: 65536}]
- name: three 910C are denied
  containers: [{ask: {Ascend910C: 3}}]
  denied: [Ascend910C, "3"]
- name: more dies than a node has
  containers: [{ask: {Ascend910C: 18}}]
  denied: ["18", "16"]
- name: every fault is reported at once
  containers: [{ask: {Ascend910C: 3}}, {ask: {Ascend910C: 5}}]
  denied: [c0, c1]
- name: init and sidecar containers are rounded too
  containers: [{kind: init, ask: {Ascend910C: 1}}, {kind: sidecar, ask: {Ascend910C: 1}}, {ask: {}}]
  limits: [{Ascend910C: 2, Ascend910C-memory: 65536}, {Ascend910C: 2, Ascend910C-memory: 65536}, {}]
- name: odd counts are fine on other chips
  containers: [{ask: {Ascend910B3: 3}}]
  limits: [{Ascend910B3: 3, Ascend910B3-memory: 65536}]
- name: a template slice on a paired 910C is denied, not doubled
  containers: [{ask: {Ascend910C: 1, Ascend910C-memory: 16384}}]
  denied: [superPod]
- name: a soft slice on a paired 910C takes both dies
  annotations: {huawei.com/vnpu-mode: hami-core}
  containers: [{ask: {Ascend910C: 1, Ascend910C-memory: 10000, Ascend910C-core: 30}}]
  limits: [{Ascend910C: 2, Ascend910C-memory: 10000, Ascend910C-core: 30}]
  warns: [Ascend910C]
- name: memory rounds up to a template
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-memory: 16000}}]
  limits: [{Ascend910B3: 1, Ascend910B3-memory: 16384}]
  mode: template
  warns: ["16384"]
- name: memory above the largest template takes the device
  containers: [{ask: {Ascend310P: 1, Ascend310P-memory: 24000}}]
  limits: [{Ascend310P: 1, Ascend310P-memory: 21527}]
- name: memory above the device is denied
  containers: [{ask: {Ascend910B4: 1, Ascend910B4-memory: 40001}}]
  denied: ["40001", "32768"]
- name: memory typed in bytes is understood
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-memory: 16Gi}}]
  limits: [{Ascend910B3: 1, Ascend910B3-memory: 16384}]
  warns: [MiB]
- name: a template slice on two devices is denied
  containers: [{ask: {Ascend910B3: 2, Ascend910B3-memory: 16384}}]
  denied: [Ascend910B3]
- name: cores imply hami-core
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-memory: 5001, Ascend910B3-core: 30}}]
  limits: [{Ascend910B3: 1, Ascend910B3-memory: 5001, Ascend910B3-core: 30}]
  mode: hami-core
  selector: {ascend: "on", hami-vnpu-core: "true"}
- name: cores in template mode are denied
  annotations: {huawei.com/vnpu-mode: template}
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-core: 30}}]
  denied: [hami-core]
- name: cores above 100 are denied
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-core: 120}}]
  denied: ["120"]
- name: a misspelt mode is denied
  annotations: {huawei.com/vnpu-mode: hamicore}
  containers: [{ask: {Ascend910B3: 1}}]
  denied: [hamicore, hami-core]
- name: memory with no count is denied
  containers: [{ask: {Ascend910B3-memory: 16384}}]
  denied: [huawei.com/Ascend910B3]
- name: the user's selectors are kept
  spec: {nodeSelector: {zone: a}}
  containers: [{ask: {Ascend910C: 2}}]
  selector: {zone: a, ascend: "on"}
- name: a pod with no device is untouched
  containers: [{ask: {}}]
  limits: [{}]
  mode: null
  selector: null
  scheduler: default-scheduler
- name: a count of zero is no request
  containers: [{ask: {Ascend910C: 0}}]
  limits: [{Ascend910C: 0}]
  scheduler: default-scheduler
- name: a pod written for HAMi is adopted
  spec: {schedulerName: hami-scheduler}
  containers: [{ask: {Ascend910C: 2}}]
  scheduler: npugate
- name: a Volcano pod keeps its scheduler and is still rounded
  spec: {schedulerName: volcano}
  containers: [{ask: {Ascend910C: 1}}]
  limits: [{Ascend910C: 2}]
  scheduler: volcano
  selector: null
- name: the opt-out label is honoured
  labels: {hami.io/webhook: ignore}
  containers: [{ask: {Ascend910C: 3}}]
  limits: [{Ascend910C: 3}]
- name: nodeName is denied
  spec: {nodeName: n1}
  containers: [{ask: {Ascend910C: 2}}]
  denied: [nodeName]
- name: a privileged container is denied
  containers: [{ask: {Ascend910C: 2}}, {ask: {}, with: {securityContext: {privileged: true}}}]
  denied: [privileged, c1]
- name: a copied pod loses its old allocation
  annotations: {hami.io/vgpu-node: n1, hami.io/Ascend910C-devices-allocated: "u0,Ascend910C,65536,0:;"}
  containers: [{ask: {Ascend910C: 2}}]
  gone: [hami.io/vgpu-node, hami.io/Ascend910C-devices-allocated]
- name: an unknown Ascend name passes with a warning
  containers: [{ask: {ascend910c: 3}}]
  limits: [{ascend910c: 3}]
  warns: [huawei.com/Ascend910C]
- name: an AMD pod gets the scheduler and nothing of Ascend's
  containers: [{ask: {amd.com/gpu: 1, amd.com/gpucores: 50}}]
  mode: null
  selector: null
  scheduler: npugate
- name: AMD cores of zero are denied
  containers: [{ask: {amd.com/gpu: 1, amd.com/gpucores: 0}}]
  denied: [amd.com/gpucores]

# The edges of the amounts
- name: a whole 910C node may be asked for
  containers: [{ask: {Ascend910C: 16}}]
  limits: [{Ascend910C: 16, Ascend910C-memory: 65536}]
- name: an odd count in an init container is denied
  containers: [{kind: init, ask: {Ascend910C: 5}}, {ask: {}}]
  denied: [c0, "5"]
- name: a 910A slice rounds up to its own templates
  containers: [{ask: {Ascend910A: 1, Ascend910A-memory: 2185}}]
  limits: [{Ascend910A: 1, Ascend910A-memory: 4369}]
- name: one MiB takes the smallest template
  containers: [{ask: {Ascend910B2: 1, Ascend910B2-memory: 1}}]
  limits: [{Ascend910B2: 1, Ascend910B2-memory: 8192}]
- name: a 910B4-1 is not a 910B4
  containers: [{ask: {Ascend910B4-1: 1, Ascend910B4-1-memory: 40001}}, {ask: {Ascend910B4: 1}}]
  limits: [{Ascend910B4-1: 1, Ascend910B4-1-memory: 65536}, {Ascend910B4: 1, Ascend910B4-memory: 32768}]
- name: memory equal to the capacity takes the device
  containers: [{ask: {Ascend310P: 1, Ascend310P-memory: 24576}}]
  limits: [{Ascend310P: 1, Ascend310P-memory: 21527}]
- name: one MiB over the capacity is denied
  containers: [{ask: {Ascend310P: 1, Ascend310P-memory: 24577}}]
  denied: ["24577", "24576"]
- name: memory that rounds to whole devices may span several
  containers: [{ask: {Ascend910B3: 2, Ascend910B3-memory: 40000}}]
  limits: [{Ascend910B3: 2, Ascend910B3-memory: 65536}]
- name: decimal bytes round up to the next MiB
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-memory: 1G, Ascend910B3-core: 10}}]
  limits: [{Ascend910B3: 1, Ascend910B3-memory: 954, Ascend910B3-core: 10}]
- name: a soft slice may ask for oversold memory
  containers: [{ask: {Ascend910B4: 1, Ascend910B4-memory: 40001, Ascend910B4-core: 100}}]
  limits: [{Ascend910B4: 1, Ascend910B4-memory: 40001, Ascend910B4-core: 100}]
- name: cores with no count are denied
  containers: [{ask: {Ascend910B3-core: 30}}]
  denied: [huawei.com/Ascend910B3]
- name: memory with a count of zero is denied
  containers: [{ask: {Ascend910B3: 0, Ascend910B3-memory: 16384}}]
  denied: [huawei.com/Ascend910B3]
- name: AMD cores above 100 are denied
  containers: [{ask: {amd.com/gpu: 1, amd.com/gpucores: 101}}]
  denied: [amd.com/gpucores, "101"]
- name: AMD memory typed in bytes is understood
  containers: [{ask: {amd.com/gpu: 1, amd.com/gpumem: 4Gi, amd.com/gpucores: 25}}]
  limits: [{amd.com/gpu: 1, amd.com/gpumem: 4096, amd.com/gpucores: 25}]

# Modes, placement and warnings
- name: one container's cores set the mode of all
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-memory: 5001}}, {ask: {Ascend910B3: 1, Ascend910B3-core: 20}}]
  limits: [{Ascend910B3: 1, Ascend910B3-memory: 5001}, {Ascend910B3: 1, Ascend910B3-memory: 65536, Ascend910B3-core: 20}]
  mode: hami-core
- name: cores of zero do not imply hami-core
  containers: [{ask: {Ascend910B3: 1, Ascend910B3-core: 0}}]
  mode: template
- name: a contradicting selector is kept, with a warning
  spec: {nodeSelector: {ascend: "off"}}
  containers: [{ask: {Ascend910C: 2}}]
  selector: {ascend: "off"}
  warns: [ascend]
- name: a Volcano pod is spared the placement denials
  spec: {schedulerName: volcano}
  containers: [{ask: {Ascend910C: 2}, with: {securityContext: {privileged: true}}}]
  scheduler: volcano
  mode: null
- name: a Volcano pod is still held to the amounts
  spec: {schedulerName: volcano}
  containers: [{ask: {Ascend910C: 3}}]
  denied: ["3"]
- name: a privileged pod with no device is untouched
  spec: {nodeName: n1}
  containers: [{ask: {}, with: {securityContext: {privileged: true}}}]
  scheduler: default-scheduler
- name: an unknown device policy is denied
  annotations: {hami.io/gpu-scheduler-policy: tightest}
  containers: [{ask: {Ascend910B3: 1}}]
  denied: [hami.io/gpu-scheduler-policy, tightest]
- name: weights that leave one out are denied
  annotations: {hami.io/device-scoring-weights: "slot=1,core=1"}
  containers: [{ask: {Ascend910B3: 1}}]
  denied: [hami.io/device-scoring-weights]
- name: well-formed policies and weights pass
  annotations:
    hami.io/node-scheduler-policy: spread
    hami.io/gpu-scheduler-policy: "mutex,binpack"
    hami.io/device-scoring-weights: "slot=0,core=1,memory=3"
  containers: [{ask: {Ascend910B3: 1}}]
  scheduler: npugate
- name: setting the visible devices gives a warning
  containers: [{ask: {Ascend910B3: 1}, with: {env: [{name: ASCEND_VISIBLE_DEVICES, value: "0"}]}}]
  warns: [ASCEND_VISIBLE_DEVICES]
- name: a second AMD container gives a warning
  containers: [{ask: {amd.com/gpu: 1}}, {ask: {amd.com/gpu: 1}}]
  warns: [AMD]
