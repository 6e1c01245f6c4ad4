"""The sandbox's kubelet, calling a real plugin on the nodes that have one."""

from tests.sandbox import Kubelet
from tests.sandbox.plugins import Given


class GrpcKubelet(Kubelet):
    """`links[node]` is the PluginLink of a real node. The simulated plugins serve every other node."""

    def __init__(self, plane):
        super().__init__(plane)
        self.links = {}

    def _ask_plugin(self, node, resource, count, on_erased):
        if link := self.links.get(node["metadata"]["name"]):
            # A real plugin tells only the environment.
            return Given(source=None, devices=None, env=link.allocate(count))
        return super()._ask_plugin(node, resource, count, on_erased)
