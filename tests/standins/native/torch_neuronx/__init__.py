"""A stand-in for the native SDK. Its "device" holds copies on the CPU, and it lacks the operator bmm."""

import time
import types

import standin_runtime  # noqa: F401
import torch
from torch.utils._python_dispatch import TorchDispatchMode

__version__ = "2.14.3.0.1"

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


class Event:
    def __init__(self, enable_timing=False):
        assert enable_timing

    def record(self):
        self.seconds = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return 1000 * (end.seconds - self.seconds)
