"""Worker code that both Neuron SDKs share. Operands and references stay on the host, which has float64."""

import os
from functools import cached_property
from typing import Any

import torch

from flopline.devices.base import Device
from flopline.devices.ceilings import Ceilings
from flopline.devices.neuron import aws, datasheets
from flopline.errors import Unsupported

EXECUTION_SECONDS = "600"  # The runtime's own default timeout may be as short as 2 seconds.


class Neuron(Device):
    times_transfers = True

    def open(self) -> None:
        """Set the environment variables that the Neuron runtime reads once, on first use, and import the SDK."""
        facts = self.hardware.facts
        self.cores = _visible_cores()
        os.environ.setdefault("NEURON_RT_EXEC_TIMEOUT", EXECUTION_SECONDS)
        os.environ.update(
            PATH=aws.tool_path(),
            NEURON_PLATFORM_TARGET_OVERRIDE=facts["target"].removesuffix("n"),
            NEURON_LOGICAL_NC_CONFIG=str(facts["lnc"]),
            NEURON_RT_VISIBLE_CORES=str(self.cores[0]),  # Otherwise the process would reserve every core.
        )
        # This import also makes a saved trace's types known to torch.jit.load.
        import torch_neuronx

        self.sdk: Any = torch_neuronx

    @cached_property
    def _has_chip(self) -> bool:
        return bool(aws.chips())

    @property
    def place(self) -> torch.device:
        return torch.device("cpu")

    def configure(self, dtype: str) -> None:
        if dtype == "float64":
            raise Unsupported("Neuron would compute float64 as float32; use float32")

    def require_hardware(self) -> None:
        if not self._has_chip:
            raise Unsupported("this host has no Neuron chip, so it can only compile; measure on one that has")

    def evict_cache(self) -> None:
        raise Unsupported("a Neuron core has no cache to empty; use protocol.cache=warm")

    def describe(self) -> dict[str, Any]:
        return {name: self.hardware.facts[name] for name in ("sdk", "target", "lnc")}

    def ceilings(self) -> Ceilings:
        bandwidth = datasheets.NEURON[self.hardware.facts["target"]].terabytes_per_second * 1e12
        return Ceilings(self.hardware.peaks, [[0, bandwidth]], 0.0, source="data sheet")


def _visible_cores() -> list[int]:
    """Return the logical cores that this process may use. The default is two, which every chip has."""
    given = os.environ.get("NEURON_RT_VISIBLE_CORES") or f"0-{int(os.environ.get('NEURON_RT_NUM_CORES') or 2) - 1}"
    ranges = [[int(end) for end in part.split("-")] for part in given.split(",")]
    return [core for ends in ranges for core in range(ends[0], ends[-1] + 1)]
