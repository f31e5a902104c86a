"""Finds the makes of the accelerators in this computer, whether or not their drivers and libraries are installed."""

import re

from flopline.devices import host

# The keys are PCI vendor IDs.
VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel", "0x1da3": "Habana", "0x1ae0": "Google"}
GPU_VENDORS = ("NVIDIA", "AMD", "Intel")
# These are the prefixes of PCI class codes.
DISPLAY_CONTROLLER, PROCESSING_ACCELERATOR = "0x03", "0x12"
INTEL_INTEGRATED_GRAPHICS = "0000:00:02.0"  # Intel's processors have their own graphics at this address.

# A container or a virtual machine may show a driver's device nodes and no PCI bus.
NODES = {"dev/nvidia[0-9]*": "NVIDIA", "dev/kfd": "AMD", "dev/neuron[0-9]*": "AWS", "dev/accel[0-9]*": "Google"}
NEURON_INSTANCE = r"(inf|trn)\d"


def makes() -> set[str]:
    found = {make for pattern, make in NODES.items() if any(host.ROOT.glob(pattern))}
    if re.match(NEURON_INSTANCE, host.read("sys/devices/virtual/dmi/id/product_name")):
        found.add("AWS")
    for device in host.ROOT.glob("sys/bus/pci/devices/*"):
        kind = host.read(f"sys/bus/pci/devices/{device.name}/class")
        if kind.startswith((DISPLAY_CONTROLLER, PROCESSING_ACCELERATOR)) and device.name != INTEL_INTEGRATED_GRAPHICS:
            vendor = host.read(f"sys/bus/pci/devices/{device.name}/vendor")
            make = VENDORS.get(vendor, f"PCI vendor {vendor}")
            # Other vendors' display controllers only drive a server's or a virtual machine's console.
            if kind.startswith(PROCESSING_ACCELERATOR) or make in GPU_VENDORS:
                found.add(make)
    return found
