"""Neuron under the traced (XLA) SDK: only saved traces run on it, and a call blocks until its output is back.

Importing the SDK takes many seconds, so it is left to the kernels that trace or load a model. A worker with any other
kernel answers `unsupported` at once.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flopline.devices.neuron.runtime import Neuron
from flopline.errors import Unsupported

PROFILED_CALLS = 10  # The original benchmark uses this count too. Each call is one run of the profiler.
WARM_UP_EXECUTIONS = 5


class Runtime(Neuron):
    def synchronize(self) -> None:
        """Do nothing, because calls block and nothing is ever queued."""

    def validate_call(self, call: Callable[[], Any]) -> None:
        if not getattr(call, "info", {}).get("traced"):
            raise Unsupported(
                "under the traced SDK this kernel would run on the CPU; the native SDK (Neuron 2.33 and later) "
                "runs torch's own operators"
            )

    def prepare_timing(self, call: Callable[[], Any]) -> None:
        """Choose the timer: the profiler if the call names its binary (NEFF), and otherwise the host's clock.

        The host's clock includes the transfers to and from the device.
        """
        self._profiled = hasattr(call, "neff")
        self.timer = "neuron_profile" if self._profiled else "host_clock"
        self.profiled_calls = PROFILED_CALLS if self._profiled else None
        if self._profiled and not shutil.which("neuron-explorer"):
            raise Unsupported("device time needs neuron-explorer; install AWS's package aws-neuronx-tools")
        if self._profiled and len(self.cores) < 2:
            raise Unsupported(
                "the profiler needs a core of its own; let NEURON_RT_VISIBLE_CORES or _NUM_CORES allow two"
            )

    def time(self, call: Any, calls: int) -> tuple[float, Any]:
        if not self._profiled:
            return super().time(call, calls)
        return calls * self._profile(call.neff, call.inputs), call()

    def _profile(self, neff: Path, inputs: list[torch.Tensor]) -> float:
        last = WARM_UP_EXECUTIONS + 1
        with tempfile.TemporaryDirectory() as folder:
            given = []
            for index, tensor in enumerate(inputs):
                # Tensors are saved as integers of the same width, since .npy has no types for the narrow floats.
                bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[tensor.element_size()]
                np.save(Path(folder, f"input{index}.npy"), tensor.contiguous().view(bits).numpy())
                given += [f"input{index}", f"input{index}.npy"]
            counts = [f"--num-exec={last}", f"--profile-nth-exec={last}"]
            self._explorer(folder, "capture", "-n", neff, "-s", "profile.ntff", *counts, *given)
            view = ["view", "-n", neff, "-s", f"profile_exec_{last}.ntff", "--output-format=summary-json"]
            printed = self._explorer(folder, *view)
        summaries, _ = json.JSONDecoder().raw_decode(printed, printed.index("{"))  # Log lines may surround the JSON.
        return max(float(summary["total_time"]) for summary in summaries.values())

    def _explorer(self, folder: str, *arguments: object) -> str:
        # The profiler takes the second core, because this process holds the first.
        environment = {**os.environ, **self.cores[1]}
        command = ["neuron-explorer", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise RuntimeError(f"neuron-explorer {arguments[0]} failed: {(done.stderr or done.stdout)[-400:]}")
        return done.stdout
