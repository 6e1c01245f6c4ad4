"""What a case may ask of a node, and a node that the simulated plugins serve."""

import json
from dataclasses import dataclass

from tests.sandbox import manifests
from tests.sandbox.manifests import annotations_of, inventory_key
from tests.sandbox.plugins import report_health


@dataclass(frozen=True)
class Hardware:
    """`filtered` lists the cards that the plugin is told to leave out. A 910C card is a module."""

    chip: str
    devices: int
    soft: bool = False
    slots: int | None = None
    filtered: tuple[int, ...] = ()

    @property
    def per_card(self):
        return 2 if self.chip == "Ascend910C" else 1

    @property
    def listed(self):
        """The physical numbers of the devices that the plugin lists."""
        return [number for number in range(self.devices) if number // self.per_card not in self.filtered]


class Node:
    """`ids` holds each listed device's UUID, by its physical number."""

    def __init__(self, site, hardware):
        self.api, self.hardware = site.api, hardware
        self.name = site.node_name()
        self.path = f"/api/v1/nodes/{self.name}"

    def inventory(self):
        return json.loads(
            annotations_of(self.api.get(self.path)).get(inventory_key(self.hardware.chip), "[]")
        )

    def aliases(self):
        """A name for each device that is the same on both sides, by the names that it has on this one."""
        return {uuid: f"device-{number}" for number, uuid in self.ids.items()}

    def set_health(self, unhealthy):
        """Breaks these devices and mends the rest. Returns once the plugin has had its turn to report."""
        raise NotImplementedError

    def restart_plugin(self):
        raise NotImplementedError


class SimulatedNode(Node):
    def __init__(self, site, hardware):
        super().__init__(site, hardware)
        self.ids = {number: f"{self.name}-{number}" for number in hardware.listed}
        self._unhealthy = ()
        chip = hardware.chip
        node = manifests.node(self.name, chip, len(self.ids), soft=hardware.soft, slots=hardware.slots)
        # An index is a position in the list, so it hides what was filtered out.
        listed = zip(json.loads(annotations_of(node)[inventory_key(chip)]), self.ids.values(), strict=True)
        annotations_of(node)[inventory_key(chip)] = json.dumps([each | {"id": uuid} for each, uuid in listed])
        site.add_node(node)

    def set_health(self, unhealthy):
        self._unhealthy = [self.ids[number] for number in unhealthy]
        report_health(self.api, self.name, self.hardware.chip, self._unhealthy)

    def restart_plugin(self):
        report_health(self.api, self.name, self.hardware.chip, self._unhealthy, restarted=True)
