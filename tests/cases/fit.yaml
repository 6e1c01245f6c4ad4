# Fit cases. Each has one node, and offers it one pod a step. Pods that are placed keep their devices.
#
# The node:
#   chip, devices   how many devices, or their indexes. Device UUIDs are <node>-<index>.
#   soft            true for a hami-vnpu-core node.
#   network         false leaves NetworkID out of the inventory.
#   unhealthy       indexes of unhealthy devices.
#   devmem, devcore, slots    of each device; 65536, 20 and 8 unless given.
#
# A step's pod:
#   containers      each with count (1), memory (65536; for AMD, the card's) and core; `kind` is init or sidecar.
#   mode            its vnpu-mode, which is hami-core on a soft node unless given; null means unset.
#   pin             indexes of the devices that it is confined to.
#   init_done       first, the pod of this earlier step (from 0) finishes its init containers.
#
# A step's outcome:
#   gets            the device indexes of each container. With `placed: true` any valid grant will do.
#   cores           the cores booked in each of its rows.
#   share           the core share that reports show for each of its grants.
#   refused         a reason in the refusal.

# Modules
- name: one whole module cannot serve four
  node: {chip: Ascend910C, devices: [0, 1, 2, 4, 6]}
  steps:
    - {containers: [{count: 4}], refused: AllocatedCardsInsufficientRequest}
    - {containers: [{count: 2}], gets: [[0, 1]]}
- name: two dies of different modules are no pair
  node: {chip: Ascend910C, devices: [0, 2]}
  steps: [{containers: [{count: 2}], refused: AllocatedCardsInsufficientRequest}]
- name: pairing holds without NetworkID
  node: {chip: Ascend910C, devices: [0, 2, 4, 6], network: false}
  steps: [{containers: [{count: 4}], refused: AllocatedCardsInsufficientRequest}]
- name: a pair is found without NetworkID
  node: {chip: Ascend910C, devices: [0, 2, 3, 4], network: false}
  steps: [{containers: [{count: 2}], gets: [[2, 3]], share: 100}]
- name: an unhealthy die takes its module out
  node: {chip: Ascend910C, devices: 6, unhealthy: [3]}
  steps:
    - {containers: [{count: 4}], gets: [[0, 1, 4, 5]]}
    - {containers: [{count: 2}], refused: CardNotHealth}

# Budgets and exclusivity
- name: physical cores do not shrink the percentage budget
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 20}
  steps:
    - {containers: [{memory: 1024, core: 30}], placed: true, share: 30}
    - {containers: [{memory: 1024, core: 70}], placed: true}
    - {containers: [{memory: 1024, core: 1}], refused: CardInsufficientCore}
    - {containers: [{memory: 1024}], refused: CardComputeUnitsExhausted}
- name: an advertised budget of 150 is honoured
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 150}
  steps:
    - {containers: [{memory: 1024, core: 30}], placed: true}
    - {containers: [{memory: 1024, core: 30}], placed: true}
    - {containers: [{memory: 1024, core: 30}], placed: true}
    - {containers: [{memory: 1024, core: 20}], placed: true}
    - {containers: [{memory: 1024, core: 50}], refused: CardInsufficientCore}
- name: a full-core occupant stays alone on an oversold device
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 150}
  steps:
    - {containers: [{memory: 1024, core: 100}], placed: true}
    - {containers: [{memory: 1024, core: 30}], refused: ExclusiveDeviceAllocateConflict}
    - {mode: null, containers: [{memory: 16384}], refused: ExclusiveDeviceAllocateConflict}
- name: a full device that is not oversold keeps its usual reason
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 100}
  steps:
    - {containers: [{memory: 1024, core: 100}], placed: true}
    - {containers: [{memory: 1024}], refused: CardComputeUnitsExhausted}
- name: a full-core request needs an empty device, declared mode or not
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 150}
  steps:
    - {containers: [{memory: 1024, core: 50}], placed: true}
    - {containers: [{memory: 1024, core: 100}], refused: ExclusiveDeviceAllocateConflict}
    - {mode: null, containers: [{memory: 16384, core: 100}], refused: ExclusiveDeviceAllocateConflict}
    - {containers: [{memory: 1024, core: 50}, {memory: 1024, core: 50}], refused: ExclusiveDeviceAllocateConflict}
- name: two half pods keep sharing
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 150}
  steps:
    - {containers: [{memory: 1024, core: 50}], placed: true}
    - {containers: [{memory: 1024, core: 50}], placed: true}
    - {containers: [{memory: 1024, core: 50}], placed: true}
- name: a full-core init container holds the device until it ends
  node: {chip: Ascend910B3, devices: 2, soft: true, devcore: 150}
  steps:
    - {containers: [{kind: init, memory: 1024, core: 100}, {memory: 1024, core: 70}, {memory: 1024, core: 70}], placed: true}
    - {containers: [{memory: 1024, core: 30}], refused: ExclusiveDeviceAllocateConflict}
    - {init_done: 0, containers: [{memory: 1024, core: 30}], placed: true}
- name: containers that must share an NPU are each booked the largest slice
  node: {chip: Ascend910B3, devices: 1, soft: true}
  steps:
    - {containers: [{memory: 4096, core: 10}, {memory: 40960, core: 50}], refused: CardSlicesUnequal}
    - {containers: [{memory: 30000, core: 10}, {memory: 2000, core: 10}], placed: true}
    - {containers: [{memory: 5537, core: 10}], refused: CardInsufficientMemory}
    - {containers: [{memory: 5536, core: 10}], placed: true}
- name: a whole-device init container leaves its app the whole device
  node: {chip: Ascend910B3, devices: 1}
  steps:
    - {containers: [{kind: init}, {memory: 16384}], placed: true}
    - {init_done: 0, containers: [{memory: 16384}], refused: CardInsufficientMemory}
- name: templates run out of AI CPUs before memory
  node: {chip: Ascend910B2, devices: 1}
  steps:
    - {containers: [{memory: 32768}], placed: true}
    - {containers: [{memory: 8192}, {memory: 8192}, {memory: 8192}], placed: true}
    - {containers: [{memory: 8192}], refused: CardInsufficientAICPU}
- name: init containers run one at a time; sidecars stay
  node: {chip: Ascend910B3, devices: 1, soft: true, devcore: 150}
  steps:
    - {containers: [{memory: 1024, core: 20}], placed: true}
    - {containers: [{kind: sidecar, memory: 1024, core: 60}, {memory: 1024, core: 40}], refused: ExclusiveDeviceAllocateConflict}
    - {containers: [{kind: init, memory: 1024, core: 60}, {kind: init, memory: 1024, core: 60}, {memory: 1024, core: 10}], placed: true}
- name: physical memory is a limit
  node: {chip: Ascend910B3, devices: 1, soft: true}
  steps:
    - {containers: [{memory: 65536, core: 10}], placed: true}
    - {containers: [{memory: 32768, core: 10}], refused: CardInsufficientMemory}
- name: advertised memory is the budget
  node: {chip: Ascend910B3, devices: 1, soft: true, devmem: 98304}
  steps:
    - {containers: [{memory: 65536, core: 10}], placed: true}
    - {containers: [{memory: 32768, core: 10}], placed: true}

# Modes, rows and networks
- name: a soft pod needs a soft node
  node: {chip: Ascend910B3, devices: 1}
  steps: [{mode: hami-core, containers: [{memory: 1024, core: 30}], refused: ModeNotFit}]
- name: a soft node takes whole devices but no template slice
  node: {chip: Ascend910B3, devices: 1, soft: true}
  steps:
    - {mode: template, containers: [{memory: 16384}], refused: ModeNotFit}
    - {mode: template, containers: [{}], placed: true}
- name: containers with no device keep their row
  node: {chip: Ascend910C, devices: 2}
  steps: [{containers: [{kind: init, count: 0}, {count: 0}, {count: 2}], gets: [[], [], [0, 1]]}]
- name: a request stays within one network
  node: {chip: Ascend910B3, devices: 8}
  steps:
    - {pin: [0], containers: [{}], gets: [[0]]}
    - {containers: [{count: 4}], gets: [[4, 5, 6, 7]]}

# Shares
- name: a template slice reports its share of memory
  node: {chip: Ascend910B3, devices: 1}
  steps: [{containers: [{memory: 16384}], placed: true, share: 25}]
- name: half of a 64-unit AMD card books 32 and reports 50
  node: {chip: AMD, devices: 1, devcore: 64}
  steps:
    - {containers: [{memory: 1024, core: 50}], placed: true, cores: 32, share: 50}
    - {containers: [{memory: 1024, core: 60}], refused: CardInsufficientCore}

# Slots, phases and rounding
- name: a device with no free slot takes no more
  node: {chip: Ascend910B3, devices: 1, soft: true, slots: 2}
  steps:
    - {containers: [{memory: 1024, core: 10}], placed: true}
    - {containers: [{memory: 1024, core: 10}], placed: true}
    - {containers: [{memory: 1024, core: 10}], refused: CardTimeSlicingExhausted}
- name: more devices than the node has
  node: {chip: Ascend910B3, devices: 2}
  steps: [{containers: [{count: 3}], refused: NodeInsufficientDevice}]
- name: a pin to one die of a module grants nothing
  node: {chip: Ascend910C, devices: 4}
  steps:
    - {pin: [1, 2], containers: [{count: 2}], refused: AllocatedCardsInsufficientRequest}
    - {pin: [1, 2, 3], containers: [{count: 2}], gets: [[2, 3]]}
- name: soft slices share a module
  node: {chip: Ascend910C, devices: 2, soft: true}
  steps:
    - {containers: [{count: 2, memory: 32768, core: 40}], gets: [[0, 1]], cores: 40, share: 40}
    - {containers: [{count: 2, memory: 32768, core: 60}], gets: [[0, 1]], cores: 60, share: 60}
- name: an init container's device serves the app container after it
  node: {chip: Ascend910B3, devices: 1}
  steps: [{containers: [{kind: init}, {}], gets: [[0], [0]]}]
- name: a sidecar's device does not
  node: {chip: Ascend910B3, devices: 1}
  steps: [{containers: [{kind: sidecar}, {}], refused: CardInsufficientMemory}]
- name: the smallest AMD share is one compute unit
  node: {chip: AMD, devices: 1, devcore: 64}
  steps: [{containers: [{memory: 1024, core: 1}], placed: true, cores: 1, share: 2}]
- name: an AMD request with no amounts takes the card
  node: {chip: AMD, devices: 1, devcore: 64}
  steps:
    - {containers: [{}], gets: [[0]], cores: 64, share: 100}
    - {containers: [{memory: 1024, core: 1}], refused: CardInsufficientMemory}
