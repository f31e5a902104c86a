"""A stand-in for an NVIDIA GPU: torch.cuda, the driver and NVML, over CPU tensors and a made-up clock.

The host takes LAUNCH seconds to queue an operator, and the GPU then runs it for as long as COSTS says.
"""

import types
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

LAUNCH, REPLAY = 20e-6, 5e-6
COSTS = {"mm": 4e-6, "zero_": 90e-6, "_local_scalar_dense": 0.0}


class Gpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.host = self.free_at = self.elsewhere_until = 0.0
        self.flushes, self.captured, self.sync_mode = 0, None, "default"

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        if name == "_local_scalar_dense" and (self.sync_mode == "error" or self.captured is not None):
            raise RuntimeError("called a synchronizing CUDA operation")
        output = func(*args, **kwargs or {})
        self.flushes += name == "zero_"
        self.host += LAUNCH
        if self.captured is None:
            self.queue(COSTS.get(name, 1e-6))
        else:
            self.captured.append((func, args, kwargs or {}, output))
        return output

    def queue(self, seconds):
        self.free_at = max(self.free_at, self.host) + seconds

    def synchronize(self):
        self.host = max(self.host, self.free_at, self.elsewhere_until)

    def install(self, monkeypatch):
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self):
                gpu.queue(0)
                self.at = gpu.free_at

            def synchronize(self):
                gpu.host = max(gpu.host, self.at)

            def elapsed_time(self, end):
                assert gpu.host >= end.at, "the event has not been waited for"
                return 1000 * (end.at - self.at)

        class Graph:
            def replay(self):
                gpu.host += REPLAY
                with torch.utils._python_dispatch._disable_current_modes():
                    for func, args, kwargs, output in self.operators:
                        output.copy_(func(*args, **kwargs))
                        gpu.queue(COSTS.get(func.overloadpacket.__name__, 1e-6))

        @contextmanager
        def capture(graph, stream):
            graph.operators = gpu.captured = []
            try:
                yield
            finally:
                gpu.captured = None

        stream = types.SimpleNamespace(wait_stream=lambda _: None)
        for name, value in {
            "is_available": lambda: True,
            "set_device": lambda _: None,
            "empty_cache": lambda: None,
            "synchronize": self.synchronize,
            "_sleep": lambda cycles: self.queue(cycles / 2e9),
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
            "Event": Event,
            "CUDAGraph": Graph,
            "graph": capture,
            "Stream": lambda: stream,
            "current_stream": lambda: stream,
            "stream": lambda _: nullcontext(),
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)


class Driver:
    """Of libcuda, with GPUs of these names."""

    def __init__(self, *names):
        self.names = names

    def cuInit(self, flags):
        return 0 if self.names else 100

    def cuDeviceGetCount(self, count):
        count._obj.value = len(self.names)

    def cuDeviceGet(self, device, index):
        device._obj.value = index

    def cuDeviceGetName(self, name, size, device):
        name.value = self.names[device.value].encode()

    def cuDeviceGetUuid(self, identity, device):
        identity.raw = bytes([device.value + 1] * 16)

    def cuDeviceTotalMem_v2(self, memory, device):
        memory._obj.value = 80 * 2**30

    def cuDeviceGetAttribute(self, value, number, device):
        hopper = "H100" in self.names[device.value]
        value._obj.value = {16: 132 if hopper else 108, 38: 50 * 2**20, 75: 9 if hopper else 8, 76: 0}[number]


def nvml(gpu, processes=()):
    """A GPU at 500 W that its power cap holds back. It has no function that would change a setting."""
    return types.SimpleNamespace(
        NVMLError=type("NVMLError", (Exception,), {}),
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=lambda uuid: uuid.removeprefix("GPU-"),
        nvmlDeviceGetClockInfo=lambda _, kind: {1: 1755, 2: 2619}[kind],
        nvmlDeviceGetTemperature=lambda _, sensor: 61,
        nvmlDeviceGetCurrentClocksEventReasons=lambda _: 0x4 | 0x1,
        nvmlDeviceGetTotalEnergyConsumption=lambda _: round(500_000 * gpu.host),
        nvmlDeviceGetComputeRunningProcesses=lambda _: [types.SimpleNamespace(pid=pid) for pid in processes],
    )
