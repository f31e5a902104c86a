"""Fixed loops in machine code, which measure the CPU's ceilings and calibrate for its current speed.

They are written as LLVM instructions and not optimised, so no library's upgrade changes what they execute.
"""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding

CHAINS = 12  # This many independent sums hide an FMA's latency on two ports, and still fit in 16 registers.
READ_VECTORS = 8
LINE_BYTES = 64
PREFETCH_BYTES = 1024

# This function runs `body` for %step from 0 to %steps, and does so %repeats times. The loop-carried values end in
# volatile stores, so that the compiler cannot drop any of the work.
TEMPLATE = """
{declarations}
define void @entry(ptr %data, i64 %steps, i64 %repeats) {{
entry:
  %sink = alloca {kind}
  br label %outer
outer:
  %repeat = phi i64 [0, %entry], [%repeat.next, %again]
  {outer_phis}
  br label %inner
inner:
  %step = phi i64 [0, %outer], [%step.next, %inner]
  {inner_phis}
  %offset = mul i64 %step, {stride}
  %here = getelementptr i8, ptr %data, i64 %offset
  {body}
  %step.next = add i64 %step, 1
  %more = icmp ult i64 %step.next, %steps
  br i1 %more, label %inner, label %again
again:
  %repeat.next = add i64 %repeat, 1
  %once.more = icmp ult i64 %repeat.next, %repeats
  br i1 %once.more, label %outer, label %done
done:
  {stores}
  ret void
}}
"""


@dataclass(frozen=True)
class Loop:
    run: Callable[[int, int, int], None]  # It takes (data address, steps, repeats) and releases the GIL.
    stride_bytes: int  # Each step advances this far through the data.
    flops_per_step: int
    engine: object  # This reference keeps the machine code alive.


@cache
def _features() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.get_host_cpu_features()


def vector_bits() -> int:
    return 512 if _features().get("avx512f") else 256 if _features().get("avx") else 128


def has_16_bit_arithmetic() -> bool:
    x86 = platform.machine() in ("x86_64", "AMD64")
    return not x86 or any(map(_features().get, ("avx512bf16", "avx512fp16", "amx-bf16")))


def has_matrix_unit() -> bool:
    # Apple's processors have one that no feature flag shows.
    return platform.system() == "Darwin" or any(map(_features().get, ("amx-tile", "sme")))


def filled(size: int) -> tuple[object, int]:
    """Return a buffer for the loops and its aligned address. Its values are normal both as float32 and float64."""
    data = np.full(size // 4 + 16, 1e-3, np.float32)
    return data, -(-data.ctypes.data // 64) * 64


def _build(kind: str, starts: list[str], body: list[str], stride: int, flops: int = 0, declarations: str = "") -> Loop:
    """Compile a loop whose body turns each loop-carried value %v<i>, of type `kind`, into its next value %n<i>."""
    carried = range(len(starts))
    text = TEMPLATE.format(
        declarations=declarations,
        kind=kind,
        stride=stride,
        outer_phis="\n".join(f"%o{i} = phi {kind} [{starts[i]}, %entry], [%n{i}, %again]" for i in carried),
        inner_phis="\n".join(f"%v{i} = phi {kind} [%o{i}, %outer], [%n{i}, %inner]" for i in carried),
        body="\n".join(body),
        stores="\n".join(f"store volatile {kind} %n{i}, ptr %sink" for i in carried),
    )
    engine, address = machine_code(text)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return Loop(signature(address), stride, flops, engine)


def machine_code(text: str) -> tuple[object, int]:
    """Compile LLVM IR, and return the engine that owns the code and the address of the function `entry`."""
    features = _features().flatten()
    machine = binding.Target.from_default_triple().create_target_machine(binding.get_host_cpu_name(), features)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(text), machine)
    engine.finalize_object()
    return engine, engine.get_function_address("entry")


def _load(name: str, kind: str, offset: int) -> str:
    address = f"%{name}.at = getelementptr i8, ptr %here, i64 {offset}"
    return f"{address}\n%{name} = load volatile {kind}, ptr %{name}.at, align 1"


def native_types() -> list[str]:
    """Name the types for which `multiply_add` has a loop on this CPU."""
    return ["float32", "float64", *(["bfloat16"] if _features().get("avx512bf16") else [])]


@cache
def multiply_add(dtype: str, bits: int) -> Loop:
    """Build a peak-FLOP/s loop: each step reads two vectors and adds their product to twelve sums, as a GEMM does."""
    scalar, width = ("double", 64) if dtype == "float64" else ("float", 32)
    lanes = bits // width
    kind = f"<{lanes} x {scalar}>"
    function, products = f"@llvm.fmuladd.v{lanes}f{width}", lanes
    declaration = f"declare {kind} {function}({kind}, {kind}, {kind})"
    if dtype == "bfloat16":
        # This instruction reads each lane as two bfloat16 values, and adds both products to that lane's sum.
        function, products, declaration = 'asm "vdpbf16ps $2, $1, $0", "=v,v,v,0"', 2 * lanes, ""
    # The starting values differ, or the compiler would merge the twelve sums into one.
    starts = ["<" + ", ".join([f"{scalar} {i}.0"] * lanes) + ">" for i in range(CHAINS)]
    body = [_load("a", kind, 0), _load("b", kind, bits // 8)]
    body += [f"%n{i} = call {kind} {function}({kind} %a, {kind} %b, {kind} %v{i})" for i in range(CHAINS)]
    return _build(kind, starts, body, bits // 4, 2 * products * CHAINS, declaration)


@cache
def outer_product(bits: int) -> Loop:
    """Build a float32 GEMM's innermost loop: two vectors times six broadcast numbers, added to twelve sums."""
    lanes = bits // 32
    kind, intrinsic = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"
    body = [_load(f"b{j}", kind, j * bits // 8) for j in range(2)]
    for i in range(CHAINS // 2):
        body += [
            _load(f"s{i}", "float", bits // 4 + 4 * i),
            f"%one{i} = insertelement {kind} poison, float %s{i}, i32 0",
            f"%a{i} = shufflevector {kind} %one{i}, {kind} poison, <{lanes} x i32> zeroinitializer",
        ]
        body += [
            f"%n{2 * i + j} = call {kind} {intrinsic}({kind} %a{i}, {kind} %b{j}, {kind} %v{2 * i + j})"
            for j in range(2)
        ]
    declaration = f"declare {kind} {intrinsic}({kind}, {kind}, {kind})"
    return _build(kind, ["zeroinitializer"] * CHAINS, body, bits // 4 + 32, 2 * lanes * CHAINS, declaration)


@cache
def read() -> Loop:
    size = vector_bits() // 8
    kind = f"<{size // 8} x i64>"
    body = [f"{_load(f'a{i}', kind, i * size)}\n%n{i} = xor {kind} %v{i}, %a{i}" for i in range(READ_VECTORS)]
    return _build(kind, ["zeroinitializer"] * READ_VECTORS, body, READ_VECTORS * size)


@cache
def copy(distance: int) -> Loop:
    """Build a loop that copies aligned data to `distance` bytes further on, with stores that bypass the caches."""
    size = vector_bits() // 8
    kind = f"<{size // 8} x i64>"
    body = [f"%ahead = getelementptr i8, ptr %here, i64 {PREFETCH_BYTES}"]
    body += ["call void @llvm.prefetch.p0(ptr %ahead, i32 0, i32 2, i32 1)"]
    for i in range(LINE_BYTES // size):
        body += [
            _load(f"n{i}", kind, i * size),
            f"%to{i} = getelementptr i8, ptr %here, i64 {distance + i * size}",
            f"store {kind} %n{i}, ptr %to{i}, align {size}, !nontemporal !0",
        ]
    declarations = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)\n!0 = !{i32 1}"
    return _build(kind, ["zeroinitializer"] * (LINE_BYTES // size), body, LINE_BYTES, 0, declarations)


@cache
def chase() -> Loop:
    """Build a pointer-chasing loop, in which each step reads the offset of the next read."""
    return _build("i64", ["0"], ["%at = getelementptr i8, ptr %data, i64 %v0", "%n0 = load volatile i64, ptr %at"], 0)


@cache
def scalar() -> Loop:
    """Build a loop of loads and integer arithmetic, several per cycle, as in an interpreter or a sparse kernel."""
    body = [
        f"{_load(f'a{i}', 'i64', 8 * i)}\n%s{i} = add i64 %v{i}, %a{i}\n%n{i} = xor i64 %s{i}, %step" for i in range(8)
    ]
    return _build("i64", [str(i) for i in range(8)], body, 64)
