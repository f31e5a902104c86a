"""The CUDA device's own logic, against a stand-in. test_cuda.py has the checks for a real GPU."""

import sys
from statistics import median

import pytest
import torch
from standins import gpu as standin
from support import built_in, cases_of, measure_here, problem_of, random_mask, try_kernel, write_matrix

from flopline import Unsupported, devices
from flopline.devices.gpu import nvidia
from flopline.devices.gpu import runtime as cuda
from flopline.engine import outputs
from flopline.engine.lock import hold_device
from flopline.engine.measurement import failed_measurement
from flopline.engine.protocol import Protocol
from flopline.errors import BadInput
from flopline.operations.accuracy import check_parts


@pytest.fixture
def gpus(monkeypatch):
    def plug_in(*names, torch_has_cuda=True):
        monkeypatch.setattr(nvidia, "_driver", lambda: standin.Driver(*names))
        monkeypatch.setattr(nvidia, "torch_has_cuda", lambda: torch_has_cuda)
        nvidia.gpus.cache_clear()

    yield plug_in
    nvidia.gpus.cache_clear()


@pytest.fixture
def device(gpus, monkeypatch):
    gpus("NVIDIA H100 80GB HBM3")
    gpu = standin.Gpu()
    gpu.install(monkeypatch)
    monkeypatch.setitem(sys.modules, "pynvml", standin.nvml(gpu, processes=[4242]))
    monkeypatch.setattr(cuda.Runtime, "place", torch.device("cpu"))
    monkeypatch.setattr(cuda.Runtime, "clock", lambda _: gpu.host)
    runtime = cuda.Runtime(devices.find("auto"), 1)
    runtime.gpu, runtime._flush = gpu, torch.empty(1)
    yield runtime
    torch.set_float32_matmul_precision("highest")


def timed(device, kernel, cold=False, **protocol):
    problem = problem_of("gemm", cases_of("gemm", cases="8x8x8")[0])
    with device.gpu:
        return measure_here(kernel, problem, device, Protocol(**protocol), cold=cold, form="mm")


def test_gpus_are_told_apart_and_carry_their_data_sheet(gpus):
    gpus("NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-80GB")
    first, second = devices.find("auto"), devices.find("cuda:1")
    assert (first.device, first.units, first.default_cache, first.emulated) == ("cuda:0", 132, "cold", ())
    assert first.machine.startswith("nvidia-h100-80gb-hbm3-on-") and second.emulated == ("float8",)
    assert (first.peaks["float32"], first.peaks["tf32"], second.peaks["bfloat16"]) == (67e12, 494.5e12, 312e12)
    assert devices.kinds()["cuda"].lock_name(first) != devices.kinds()["cuda"].lock_name(second)
    with pytest.raises(BadInput, match="only 2"):
        devices.find("cuda:2")


def test_a_gpu_that_torch_cannot_use_is_not_passed_over_silently(gpus, capsys):
    gpus("NVIDIA H100 PCIe", torch_has_cuda=False)
    assert devices.find("auto").device == "cpu" and "install a CUDA build" in capsys.readouterr().err
    with pytest.raises(BadInput, match="CUDA build"):
        devices.find("cuda")


@pytest.mark.parametrize("cold", [True, False])
def test_a_short_call_is_timed_without_the_flush_or_launch_gaps(device, cold):
    measured = timed(device, built_in("gemm", "torch"), cold, seconds=0.01)
    assert median(measured.samples) == pytest.approx(standin.COSTS["mm"])
    assert (measured.conditions["timer"], measured.conditions["launch"]) == ("cuda_events", "graph")
    assert device.gpu.flushes == (len(measured.samples) if cold else 0)


def test_a_call_that_waits_for_the_gpu_is_timed_without_a_graph(device):
    measured = timed(device, lambda a, b: lambda: (a[0, 0].item(), a @ b)[1], cold=True, calls=3)
    assert measured.conditions["launch"] == "stream" and median(measured.samples) < standin.LAUNCH


def test_work_on_another_stream_is_counted(device):
    def kernel(a, b):
        def call():
            device.gpu.elsewhere_until = device.gpu.host + 0.02
            return a @ b

        return call

    assert min(timed(device, kernel, calls=2).samples) > 0.019


def test_sensors_and_energy(device, monkeypatch, capsys):
    monkeypatch.setitem(standin.COSTS, "mm", 0.01)
    short, long = (timed(device, built_in("gemm", "torch"), seconds=seconds) for seconds in (0.1, 1))
    assert "joules" not in short.details and long.details["joules"] == pytest.approx(5, rel=0.02)
    assert [short.details[name] for name in ("sm_clock_mhz", "temperature_c", "throttled")] == [1755, 61, ["power cap"]]
    assert short.yardsticks == {"clock": pytest.approx(1 / 1.755e9)}
    with hold_device(device.hardware):
        assert "4242" in capsys.readouterr().err


def test_tf32_is_on_only_for_tf32(device):
    device.configure("tf32")
    assert device.describe()["matmul_precision"] == "high"
    device.configure("float32")
    assert device.describe()["matmul_precision"] == "highest"


def test_ceilings_come_from_the_gpus_timer(device, monkeypatch):
    monkeypatch.setattr(cuda, "CEILING_SIDE", 32)
    monkeypatch.setattr(cuda.Runtime, "_copy_seconds", lambda _, size: 1e-6 + size / 1e12)
    with device.gpu:
        ceilings = device.ceilings()
    assert ceilings.flops_per_second["bfloat16"] == pytest.approx(2 * 32**3 / standin.COSTS["mm"])
    assert ceilings.memory_bytes_per_second == pytest.approx(2e12, rel=0.01)


def test_lack_of_device_memory_is_no_failure():
    for error in (torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")):
        assert failed_measurement(error, cuda.Runtime.out_of_memory_messages).status == "out_of_memory"
    assert failed_measurement(RuntimeError("CUDA error: an illegal memory access was encountered")).status == "error"


def test_the_checksum_on_the_device_sees_any_change():
    data = torch.randint(256, (4099,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    seen = {tuple(outputs.checksum(data).tolist()), tuple(outputs.checksum(data.roll(4)).tolist())}
    for index in (0, 3, 7, 4098):
        changed = data.clone()
        changed[index] ^= 0x80
        seen.add(tuple(outputs.checksum(changed).tolist()))
    assert len(seen) == 6 and torch.equal(outputs.checksum(data[1:]), outputs.checksum(data[1:].clone()))


@pytest.mark.parametrize("backward", [False, True])
def test_the_sparse_reference_for_accelerators(tmp_path, backward):
    file = write_matrix(tmp_path / "a.smtx", random_mask(24, 40))
    for case in cases_of("sparse", matrices=str(file), n=5, backward=backward):
        problem = problem_of("sparse", case)
        problem.checks_densely = True
        output = built_in("sparse", "torch_coo")(*problem.args, **problem.keywords)()
        assert check_parts(problem.parts(output)).frobenius < 1e-6
        with pytest.raises(Exception, match="relative error"):
            check_parts(problem.parts((output[0], output[1] * 1.001) if backward else output * 1.001))


def test_two_of_every_four_stay(tmp_path):
    mask = random_mask(16, 64, 0.2)
    write_matrix(tmp_path / "0.8/a.smtx", mask)
    write_matrix(tmp_path / "0.9/a.smtx", random_mask(16, 64, 0.1))
    [case] = cases_of("sparse", matrices=str(tmp_path), two_four=True, n=8, dtype="half")
    kept = problem_of("sparse", case).a.to_dense().view(-1, 4) != 0
    assert (kept.sum(1) == 2).all() and case.flops == 2 * 512 * 8
    fours = torch.from_numpy(mask).view(-1, 4)
    assert ((kept & fours).sum(1) == fours.sum(1).clamp(max=2)).all()
    assert "Ampere" in try_kernel("sparse", case, built_in("sparse", "semi_structured")).reason


@pytest.mark.parametrize(("name", "scheme"), [("scaled_rowwise", "rows"), ("scaled_tensorwise", "tensor")])
def test_scaled_matmul_keeps_cudas_rules(monkeypatch, name, scheme):
    real = torch._scaled_mm

    def as_on_cuda(a, b, scale_a, scale_b, *, out_dtype, use_fast_accum):
        assert a.stride(1) == 1 and b.stride(0) == 1 and a.shape[1] % 16 == b.shape[1] % 16 == 0
        assert all(scale.dtype == torch.float32 and scale.is_contiguous() for scale in (scale_a, scale_b))
        assert (scale_a.shape, scale_b.shape) in [((), ()), ((len(a), 1), (1, b.shape[1]))]
        return real(a, b, scale_a, scale_b, out_dtype=out_dtype)

    monkeypatch.setattr(torch, "_scaled_mm", as_on_cuda)
    measured = try_kernel("fp8", cases_of("fp8", cases="128x512x512")[0], built_in("fp8", name), calls=1)
    if scheme == "rows" and torch.__version__ < "2.12":
        assert measured.status == "unsupported"
        return
    assert (measured.status, measured.details["quantization"]) == ("ok", scheme), measured.reason
    assert 0.03 < measured.details["quantization_error"] < 0.045
    with pytest.raises(Unsupported, match="multiples of 16"):
        built_in("fp8", "scaled_rowwise")(torch.ones(7, 33), torch.ones(33, 5), torch.ones(5))


def test_presets_choose_kernels_and_cases_by_device():
    settings = {"sweeps": {"big": {"device": "cuda", "m": "x", "k": 8, "n": 8, "values": 9}}}
    assert (len(cases_of("gemm", "cuda", **settings)), len(cases_of("gemm", "cpu", **settings))) == (1, 0)
    with pytest.raises(BadInput, match="did you mean 'cuda'"):
        cases_of("gemm", kernels="torch@cdua", cases="1x1x1")
