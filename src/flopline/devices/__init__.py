"""Devices. `host`, `nvidia` and `aws` say what is there, without torch; a device's `Runtime` runs in workers."""

from collections.abc import Callable
from functools import cache, partial

from flopline import console
from flopline.devices import host
from flopline.devices.gpu import nvidia, nvml
from flopline.devices.hardware import Absent, Hardware, label
from flopline.devices.neuron import aws
from flopline.errors import BadInput

_warn_once = cache(console.say)


def find(name: str, target: str | None = None, lnc: int | None = None) -> Hardware:
    """The device that `device=` names. It never stands in one device for another. The rest is for Neuron."""
    kind, _, index = name.partition(":")
    finders: dict[str, Callable[[], Hardware]] = {
        "cuda": partial(nvidia.find, int(index or 0)),
        "neuron": partial(aws.find, target, lnc),
        "cpu": host.cpu,
    }
    if kind != "auto":
        try:
            return finders[kind]()
        except Absent as absent:
            raise BadInput(f"device={name}: {absent}") from None
    for accelerator in ["cuda", *(["neuron"] if aws.chips() else [])]:
        try:
            return finders[accelerator]()
        except Absent as absent:
            if absent.seen:
                _warn_once(f"warning: {accelerator} is not measured: {absent}")
    return host.cpu()


def find_again(hardware: Hardware) -> Hardware:
    return find(hardware.device, hardware.facts.get("target"), hardware.facts.get("lnc"))


def survey(target: str | None = None, lnc: int | None = None) -> dict[str, str]:
    """What there is to say about each device."""
    found = {}
    for name in ["cpu", *([f"cuda:{index}" for index in range(len(nvidia.cards()))] or ["cuda"]), "neuron"]:
        try:
            found[name] = find(name, target, lnc).description
        except BadInput as error:
            found[name] = str(error).removeprefix(f"device={name}: ")
    return found


def lock_name(hardware: Hardware) -> str:
    # CUDA_VISIBLE_DEVICES makes every job's card cuda:0.
    return label("cuda", _card(hardware).uuid) if hardware.kind == "cuda" else label(hardware.device)


def other_users(hardware: Hardware) -> list[int]:
    """The processes on an accelerator. Ask before any worker has opened it."""
    if hardware.kind == "cuda":
        return nvml.Sensors(_card(hardware).uuid).processes()
    chips = aws.chips()[:1] if hardware.kind == "neuron" else []
    return [process.get("pid") for chip in chips for process in chip.get("neuron_processes") or []]


def _card(hardware: Hardware) -> nvidia.Card:
    return nvidia.cards()[int(hardware.device.partition(":")[2])]
