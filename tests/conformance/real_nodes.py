"""Nodes that HAMi's real plugins serve, each over a stand-in driver in a mount namespace of its own."""

import contextlib
import itertools
import json
import subprocess
import time
from pathlib import Path

import yaml

from tests.conformance.device_api import PluginLink
from tests.conformance.nodes import Node
from tests.conformance.peers import peer
from tests.sandbox import manifests, wait_for
from tests.sandbox.manifests import AMD, CHIPS, annotations_of
from tests.sandbox.release import CHART

DEVICE_CONFIG = CHART / "files/device-config.yaml"

# No more than the plugins' own manifests grant.
_RULES = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "patch"]},
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "patch"]},
]
# $1 is the node's folder and $2 the plugin, which is opened first in case a mount hides it.
_ENTER = """
folder=$1; exec 9<"$2"; shift 2
mount -t tmpfs tmpfs /var/lib
mkdir -p /var/lib/kubelet/device-plugins
mount --bind "$folder/sockets" /var/lib/kubelet/device-plugins
{mounts}
exec /proc/self/fd/9 "$@"
"""
_serials = itertools.count(1)


class RealNode(Node):
    """Use it in a `with` block. The node starts bare, and has only what its plugin reports."""

    variable: str
    mounts: str

    def __init__(self, plane, site, hardware):
        super().__init__(site, hardware)
        self._plane, self._site = plane, site
        self._program = peer(self.variable)
        self._folder = plane.new_path("node")
        self._serial = next(_serials)
        self._lists = 0
        self.link = PluginLink(self._folder / "sockets", self._advertise)

    def __enter__(self):
        (self._folder / "sockets").mkdir(parents=True)
        node = manifests.node(self.name, self.hardware.chip, 0)
        node["metadata"]["annotations"] = {}
        self._site.add_node(node)
        args, env = self._prepare()
        script = _ENTER.format(mounts=self.mounts)
        enter = ["unshare", "--mount", "--propagation=private", "sh", "-ec", script, "sh", self._folder]
        env |= {"KUBECONFIG": str(self._kubeconfig()), "NODE_NAME": self.name}
        self._process = self._plane.process(
            f"plugin-{self.name}",
            [*enter, self._program, *args],
            ready=lambda: self._lists and self.inventory(),
            env=env,
        )
        with contextlib.ExitStack() as exits:
            exits.enter_context(self.link)
            exits.callback(self._process.kill)
            self._process.start()
            self._exits = exits.pop_all()
        self.ids = dict(zip(self.hardware.listed, (each["id"] for each in self.inventory()), strict=True))
        return self

    def __exit__(self, *_):
        self._exits.close()

    def _prepare(self):
        """Fills the node's folder, and returns the plugin's arguments and environment."""
        raise NotImplementedError

    def _kubeconfig(self):
        account = {"kind": "ServiceAccount", "namespace": "kube-system", "name": "real-plugin"}
        self._plane.grant(account, _RULES)
        client = self._plane.service_account(account["namespace"], account["name"])
        wait_for(lambda: client.answers(self.path), "the plugin's rights")
        return self._plane.write_kubeconfig(client)

    def _advertise(self, resource, healthy, total):
        status = {"allocatable": {resource: str(healthy)}, "capacity": {resource: str(total)}}
        self.api.patch(f"{self.path}/status", {"status": status})
        self._lists += 1

    def _compile(self, source, name):
        command = ["cc", "-shared", "-fPIC", "-o", self._folder / name, Path(__file__).with_name(source)]
        subprocess.run(command, check=True, timeout=120)
        return self._folder / name

    def _write(self, name, text=""):
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path


class AscendNode(RealNode):
    variable = "ASCEND_PLUGIN"
    # The tmpfs takes the plugin's writes, and hides a real driver and its npu-smi.
    mounts = """
mount -t tmpfs -o mode=755 tmpfs /usr/local
install -D -m 555 "$folder/libdcmi.so" /usr/local/lib/libdcmi.so
install -D -m 555 "$folder/npu-smi" /usr/local/bin/npu-smi
"""

    def __init__(self, plane, site, hardware, device_config=None):
        super().__init__(plane, site, hardware)
        self._device_config = device_config or DEVICE_CONFIG.read_text()

    def set_health(self, unhealthy):
        for number in range(self.hardware.devices):
            fault = self._folder / "faults" / str(number)
            if number in unhealthy:
                fault.touch()
            else:
                fault.unlink(missing_ok=True)
        # A report that is under way may have read the driver already.
        time.sleep(1)
        self._wait_for_report(self._last_report())

    def restart_plugin(self):
        self._process.kill()
        time.sleep(1)  # Reports are told apart by their second.
        before, self._lists = self._last_report(), 0
        self._process.start()
        self._wait_for_report(before)

    def _last_report(self):
        return annotations_of(self.api.get(self.path))[f"hami.io/node-handshake-{self.hardware.chip}"]

    def _wait_for_report(self, before):
        def advertised():
            allocatable = self.api.get(self.path)["status"]["allocatable"]
            slots = sum(each["count"] for each in self.inventory() if each.get("health"))
            return allocatable[manifests.resource(self.hardware.chip)] == str(slots)

        wait_for(lambda: self._last_report() != before, "the plugin's next report", timeout=90)
        wait_for(advertised, "ListAndWatch to agree with the inventory")

    def _prepare(self):
        hardware = self.hardware
        self._compile("dcmi.c", "libdcmi.so")
        self._write("npu-smi", "#!/bin/sh\n")
        self._write("libvnpu.so")
        self._write("ld.so.preload")
        (self._folder / "faults").mkdir()
        own = {
            "name": self.name,
            "hami-vnpu-core": hardware.soft,
            "vDeviceCount": hardware.slots or 0,
            "filterDevices": {"index": hardware.filtered},
        }
        chips = yaml.safe_load(self._device_config)["vnpus"]["configs"]
        args = [
            f"--config_file={self._write('device-config.yaml', self._device_config)}",
            f"--node_config_file={self._write('node-config.yaml', json.dumps({'nodes': [own]}))}",
        ]
        return args, {
            "LD_LIBRARY_PATH": "/usr/local/lib",
            "HOOK_PATH": "/usr/local/hami-vnpu-core",
            "HAMI_VNPU_ASSETS_PATH": str(self._folder),
            "NPU_CHIP": next(each["chipName"] for each in chips if each["commonWord"] == hardware.chip),
            "NPU_BOARD": "0xb0" if hardware.chip == "Ascend910C" else "0x30",
            "NPU_CARDS": str(hardware.devices // hardware.per_card),
            "NPU_DIES": str(hardware.per_card),
            "NPU_SERIAL": str(self._serial),
            "NPU_FAULTS": str(self._folder / "faults"),
        }


class AmdNode(RealNode):
    variable = "AMD_PLUGIN"
    mounts = """
mount --bind "$folder/sys" /sys
mount --bind "$folder/dev" /dev
export LD_PRELOAD="$folder/libamdgpu.so"
"""

    def aliases(self):
        """ROCr knows a GPU by its id in sysfs, and not by the UUID in the inventory."""
        rocr = {f"GPU-{self._unique_id(number):016x}": f"device-{number}" for number in self.ids}
        return super().aliases() | rocr

    def _unique_id(self, number):
        return self._serial << 8 | number

    def _prepare(self):
        self._compile("amdgpu.c", "libamdgpu.so")
        for number in range(self.hardware.devices):
            bus, render = number + 1, 128 + number
            device = f"sys/module/amdgpu/drivers/pci:amdgpu/0000:{bus:02x}:00.0"
            self._write(f"{device}/numa_node", "0")
            self._write(f"{device}/drm/card{number}")
            self._write(f"{device}/drm/renderD{render}")
            self._write(f"sys/class/drm/card{number}/device/vendor", "0x1002")
            self._write(f"dev/dri/card{number}")
            properties = {
                "drm_render_minor": render,
                "location_id": bus << 8,
                "domain": 0,
                "unique_id": self._unique_id(number),
            }
            text = "".join(f"{name} {value}\n" for name, value in properties.items())
            self._write(f"sys/class/kfd/kfd/topology/nodes/{bus}/properties", text)
        memory, units, _ = CHIPS[AMD]
        return ["-logtostderr"], {
            "GPU_NAME": "AMD Instinct MI210",
            "GPU_MIB": str(memory),
            "GPU_UNITS": str(units),
            "GPU_SERIAL": str(self._serial),
        }
