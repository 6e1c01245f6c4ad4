"""The checker's copy of the cluster, as the API server shows it."""

from collections import Counter, defaultdict
from dataclasses import replace

from tests.faults import gangs, reading
from tests.faults.reading import controller_of, has_ended, is_bound, is_live, uid_of


class Cluster:
    """Nodes, quotas and volumes are read once. Of a node, only its health, taints and cordons may change."""

    def __init__(self, api):
        self._api = api
        nodes = self.read_nodes()
        self.hosts = {host.name: host for host in map(reading.host_of, nodes)}
        self.labels = {node["metadata"]["name"]: node["metadata"]["labels"] for node in nodes}
        self.quotas = {
            quota["metadata"]["namespace"]: {
                key: reading.number(amount) for key, amount in quota["spec"]["hard"].items()
            }
            for quota in api.items("/api/v1/resourcequotas")
        }
        volumes = {each["metadata"]["name"]: each for each in api.items("/api/v1/persistentvolumes")}
        self._volumes = {
            reading.name_of(claim): volumes[claim["spec"]["volumeName"]]
            for claim in api.items("/api/v1/persistentvolumeclaims")
        }
        self.pods, self.gangs = {}, {}
        self.charged = defaultdict(Counter)
        self._allocations = {}
        self._is_ordered, self._budgets = {}, {}  # By the UID of a controller.

    def read_nodes(self):
        return self._api.items("/api/v1/nodes")

    def look_up(self, pod):
        """Reads what a pod does not say of its controller, the first time that it is met."""
        owner = controller_of(pod)
        if not owner or owner["uid"] in self._budgets:
            return
        within = f"namespaces/{pod['metadata']['namespace']}"
        if owner["kind"] == "StatefulSet":
            answer = self._api.request("GET", f"/apis/apps/v1/{within}/statefulsets/{owner['name']}")
            # One that is gone is given the benefit of the doubt: its pods need not all have been made.
            self._is_ordered[owner["uid"]] = (
                answer.status == 404 or answer.checked()["spec"]["podManagementPolicy"] == "OrderedReady"
            )
        self._budgets[owner["uid"]] = any(
            budget["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
            for budget in self._api.items(f"/apis/policy/v1/{within}/poddisruptionbudgets")
        )

    def has_budget(self, pod):
        return self._budgets.get(controller_of(pod).get("uid"), False)

    def see(self, pod):
        self.pods[uid_of(pod)] = pod
        if key := gangs.key_of(pod):
            if key not in self.gangs:
                self.gangs[key] = gangs.Gang(pod, self._is_ordered.get(controller_of(pod).get("uid"), False))
            self.gangs[key].see(pod)

    def forget(self, uid):
        self.release(uid)
        pod = self.pods.pop(uid)
        if gang := self.gang_of(pod):
            del gang.pods[uid]
            if not gang.pods and not controller_of(pod):  # A controller may make more.
                del self.gangs[gang.key]

    def gang_of(self, pod):
        return self.gangs.get(gangs.key_of(pod))

    def waiters(self):
        """The waiting pods of each gang, and each lone pod that waits, by unit."""
        waiters = defaultdict(list)
        for pod in self.pods.values():
            if is_live(pod) and not is_bound(pod):
                waiters[gangs.unit_of(pod)].append(pod)
        return waiters

    def allocate(self, pod, host, resident):
        """Returns what the pod is charged."""
        namespace = pod["metadata"]["namespace"]
        charges = reading.charges(host, resident.shape, resident.rows)
        host.residents.append(resident)
        self._allocations[uid_of(pod)] = namespace, host, resident, charges
        self.charged[namespace] += charges
        return charges

    def release(self, uid):
        """Returns what the pod was allocated and charged."""
        if uid not in self._allocations:
            return None, Counter()
        namespace, host, resident, charges = self._allocations.pop(uid)
        host.residents.remove(resident)
        self.charged[namespace] -= charges
        return resident, charges

    def open_hosts(self, nodes):
        """Copies of the hosts that any pod may go to, with the health that these Nodes report."""
        return [
            replace(host, unhealthy=reading.host_of(node).unhealthy, residents=list(host.residents))
            for node in nodes
            if reading.is_open(node) and (host := self.hosts.get(node["metadata"]["name"]))
        ]

    def admits(self, node, pod):
        """Whether a node suits a pod's selector, and reaches all its volumes."""
        labels, namespace = self.labels[node], pod["metadata"]["namespace"]
        volumes = [self._volumes.get(f"{namespace}/{claim}") for claim in reading.claims_of(pod)]
        return reading.selects(pod, labels) and all(
            volume and reading.reaches(volume, labels) for volume in volumes
        )

    def over_quota(self, namespace, more, used):
        """The keys of `more` that it takes past the namespace's quota, on top of `used`."""
        hard = self.quotas.get(namespace, {})
        return [key for key in more if key in hard and used[key] + more[key] > hard[key]]

    def requested(self, namespace):
        """What the API server counts against a namespace's quota, whether its pods are bound or not."""
        return reading.requests_of(
            pod
            for pod in self.pods.values()
            if pod["metadata"]["namespace"] == namespace and not has_ended(pod)
        )
