"""The host's CPU."""

from collections.abc import Mapping
from typing import Any

from flopline.devices import host
from flopline.devices.hardware import Hardware
from flopline.devices.kind import DeviceKind


class Cpu(DeviceKind):
    name = "cpu"

    def find(self, index: int, settings: Mapping[str, Any]) -> Hardware:
        return host.cpu()


KIND = Cpu()
