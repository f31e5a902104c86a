"""Devices. `hardware` and `host` say what is there, without torch; a device's own module runs in workers."""

from flopline.devices import host
from flopline.devices.hardware import Hardware
from flopline.errors import BadInput


def find(name: str) -> Hardware:
    """The device that `device=` names. It never stands in one device for another."""
    if name in ("auto", "cpu"):
        return host.cpu()
    raise BadInput(f"device={name}: no such device is available here; the devices are: cpu")


def survey() -> dict[str, str]:
    """What there is to say about each kind of device."""
    return {"cpu": host.cpu().description}
