"""A stand-in for the native SDK. Its "device" holds copies on the CPU, and it lacks the operator bmm.

It has no events, because the real ones read the host's clock and must not be taken for the device's.
"""

import types

import standin_runtime
import torch
from torch.utils._python_dispatch import TorchDispatchMode

__version__ = "2.14.3.0.1"

standin_runtime.log_import()

_fallen, _to = set(), torch.Tensor.to
torch.neuron = types.SimpleNamespace(synchronize=lambda: None)
torch.Tensor.to = lambda self, *a, **k: self.clone() if a == ("neuron",) else _to(self, *a, **k)


class _Tracker(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ == "bmm":
            _fallen.add("aten::bmm")
        return func(*args, **kwargs or {})


_tracker = _Tracker()


def device_count():
    return 1


def clear_op_tracking():
    _fallen.clear()
    _tracker.__enter__()


def get_fallback_ops():
    _tracker.__exit__(None, None, None)
    return list(_fallen)
