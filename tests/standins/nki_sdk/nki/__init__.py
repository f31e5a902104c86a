"""A strict NumPy stand-in for the part of NKI 0.6 that Flopline's kernel uses.

It holds a kernel to the documented signatures, tile limits, memories and types. It proves the indexing and the
arithmetic, not that AWS's compiler accepts the kernel.
"""

import inspect
import os

import numpy as np
import torch

from nki import language as nl

__version__ = os.environ.get("STANDIN_NKI_VERSION", "0.6.0")

TYPES = {torch.bfloat16: nl.bfloat16, torch.float16: nl.float16, torch.float32: nl.float32, torch.uint8: nl.uint8}


class Kernel:
    def __init__(self, function, cores=None):
        self.function, self.cores = function, cores

    def __getitem__(self, cores):
        assert cores in (1, 2)
        return Kernel(self.function, cores)

    def __call__(self, *arguments):
        """On the device, where a tracer must be able to record it."""
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        name = f"{self.function.__module__}:{self.function.__name__}"
        return torch.ops.standin.nki(tensors, name, list(arguments[len(tensors) :]), self.cores or 0)

    def run(self, *arguments):
        given = [_to_hbm(x) if isinstance(x, torch.Tensor) else x for x in arguments]
        assert all(isinstance(x, nl.NkiTensor | int) for x in given), "lists and the like are not kernel arguments"
        shared = []
        nl.sbuf_bytes.clear()
        nl.work.clear()
        for core in range(self.cores or 1):
            nl.launch.update(core=core, cores=self.cores, shared=shared, allocated=0)
            out = self.function(*given)
        assert out.buffer == nl.shared_hbm, "an output must be in shared_hbm"
        kind = next(name for name, ours in TYPES.items() if ours == out.dtype)
        return torch.from_numpy(out.data.astype(np.float32)).to(kind)


def _to_hbm(tensor):
    data = tensor.contiguous().view(torch.uint8).numpy().view(TYPES[tensor.dtype])
    data.flags.writeable = False
    return nl.NkiTensor(data, nl.shared_hbm)


def jit(fn=None, **kwargs):
    assert not kwargs, "platform_target and mode are retired"
    assert all(p.kind != p.KEYWORD_ONLY for p in inspect.signature(fn).parameters.values())
    return Kernel(fn)


def simulate(kernel):
    return kernel.run
