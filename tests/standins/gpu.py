"""A stand-in for an NVIDIA GPU: torch's calls for it and NVML, over CPU tensors and a made-up clock.

The host takes LAUNCH seconds to queue an operator, and its stream then runs it for as long as COSTS says. As on a
real GPU:
- A capture records only the operators of the capturing stream, and runs none of them. Those of any other stream are
  run, and are missing from the graph without any error.
- The work of a stream other than the default one is not seen by the others until something waits for it.
- An event shows only how far its own stream has come.
"""

import types
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from flopline.devices.gpu.discovery import Gpu as Found

LAUNCH, REPLAY = 20e-6, 5e-6
COSTS = {"mm": 4e-6, "zero_": 90e-6, "_local_scalar_dense": 0.0}

H100 = Found("NVIDIA H100 80GB HBM3", "01", 80 * 2**30, 132, 50 * 2**20, [9, 0], None)
A100 = Found("NVIDIA A100-SXM4-80GB", "02", 80 * 2**30, 108, 40 * 2**20, [8, 0], None)
MI300 = Found("AMD Instinct MI300X", "03", 192 * 2**30, 304, 4 * 2**20, [9, 4], "gfx942:sramecc+:xnack-")


class Operator:
    """An operator that has been launched but has not run. A new output holds NaN until it does."""

    def __init__(self, func, args, kwargs):
        self.func, self.args, self.kwargs = func, args, kwargs
        self.seconds = COSTS.get(func.overloadpacket.__name__, 1e-6)
        if func._schema.is_mutable:
            self.output = kwargs.get("out", args[0])
        else:
            self.output = func(*args, **kwargs).fill_(torch.nan)

    def run(self):
        with _disable_current_modes():
            self.output.copy_(self.func(*self.args, **self.kwargs))


class Stream:
    def __init__(self, gpu):
        self.gpu, self.free_at, self.pending = gpu, 0.0, []
        self.captured = None  # During a capture, this is the graph's list of operators.
        gpu.streams.append(self)

    def queue(self, seconds):
        self.free_at = max(self.free_at, self.gpu.host) + seconds

    def finish(self):
        while self.pending:
            self.pending.pop(0).run()

    def wait_stream(self, other):
        if other.captured is not None:
            self.captured = other.captured  # A stream joins a capture by waiting for a stream that is in it.
        else:
            other.finish()
            self.free_at = max(self.free_at, other.free_at)


class Gpu(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.host, self.streams, self.flushes, self.sync_mode = 0.0, [], 0, "default"
        self.current = self.default = Stream(self)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, stream, kwargs = func.overloadpacket.__name__, self.current, kwargs or {}
        if func.is_view or "empty" in name:
            return func(*args, **kwargs)
        if name == "_local_scalar_dense":
            if self.sync_mode == "error" or stream.captured is not None:
                raise RuntimeError("called a synchronizing CUDA operation")
            self.host = max(self.host, stream.free_at)
        self.flushes += name == "zero_"
        self.host += LAUNCH
        if stream.captured is not None:
            stream.captured.append(Operator(func, args, kwargs))
            return stream.captured[-1].output
        stream.queue(COSTS.get(name, 1e-6))
        if stream is self.default:
            return func(*args, **kwargs)
        stream.pending.append(Operator(func, args, kwargs))
        return stream.pending[-1].output

    def synchronize(self):
        for stream in self.streams:
            stream.finish()
            self.host = max(self.host, stream.free_at)

    @contextmanager
    def on_stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def capture(self, graph, stream):
        assert stream is not self.default, "the default stream cannot be captured"
        self.synchronize()
        graph.operators = stream.captured = []
        try:
            with self.on_stream(stream):
                yield
        finally:
            for one in self.streams:
                one.captured = None

    def install(self, monkeypatch):
        gpu = self

        class Event:
            def __init__(self, *, enable_timing):
                assert enable_timing

            def record(self):
                gpu.current.queue(0)
                self.at = gpu.current.free_at

            def synchronize(self):
                gpu.host = max(gpu.host, self.at)

            def elapsed_time(self, end):
                assert gpu.host >= end.at, "the event has not been waited for"
                return 1000 * (end.at - self.at)

        class Graph:
            def replay(self):
                gpu.host += REPLAY
                for operator in self.operators:
                    operator.run()
                    gpu.current.queue(operator.seconds)

        monkeypatch.setattr(torch, "Event", Event)
        monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
        monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)
        monkeypatch.setattr(torch.accelerator, "synchronize", self.synchronize)
        for name, value in {
            "is_available": lambda: True,
            "get_device_properties": lambda _: H100,
            "_sleep": lambda cycles: self.current.queue(cycles / 2e9),
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
            "is_current_stream_capturing": lambda: self.current.captured is not None,
            "CUDAGraph": Graph,
            "graph": self.capture,
            "Stream": lambda: Stream(self),
            "current_stream": lambda: self.current,
            "default_stream": lambda: self.default,
            "stream": self.on_stream,
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)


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
