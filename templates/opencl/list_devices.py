"""Lists the OpenCL accelerators that have a render node, as AMD's and Intel's do. It runs on the host."""

import json
import os
import sys
from pathlib import Path

if not any(Path("/dev/dri").glob("renderD*")):
    sys.exit(0)
try:
    import pyopencl as cl

    platforms = cl.get_platforms()
except Exception as error:  # no pyopencl, or no platform: the probe says which
    print(error, file=sys.stderr)
    sys.exit(0)


def bus_address(device):
    if "cl_khr_pci_bus_info" in device.extensions:
        bus = device.pci_bus_info_khr
        return f"{bus.pci_domain:04x}:{bus.pci_bus:02x}:{bus.pci_device:02x}.{bus.pci_function:x}"
    if "cl_amd_device_attribute_query" in device.extensions:
        bus = device.topology_amd
        return f"0000:{bus.bus & 0xFF:02x}:{bus.device:02x}.{bus.function:x}"
    return "unknown"


devices = {
    bus_address(d): d for platform in platforms for d in platform.get_devices() if not d.type & cl.device_type.CPU
}
for address, device in devices.items():
    if nodes := [f"/dev/dri/{node.name}" for node in Path("/sys/bus/pci/devices", address, "drm").glob("renderD*")]:
        nodes += filter(os.path.exists, ["/dev/kfd"])
        fields = {"name": device.name, "memory": device.global_mem_size, "driver": device.driver_version}
        print(json.dumps({"id": f"pci-{address}", "nodes": nodes, **fields}))
