"""The tuned kernels, on odd shapes and edge cases."""

import math
import os
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import random_mask

from flopline.errors import Unsupported
from flopline.families.mhc import fused_cpu
from flopline.families.mhc import kernels as mhc
from flopline.families.sparse import kernels as sparse
from flopline.families.sparse import one_mkl
from flopline.families.sparse.tuned import packing, spgemm, spmm, tiling, windows
from flopline.families.sparse.tuned.matrix import Matrix
from flopline.kernel_tools import simd

sides, seeds, thread_counts = st.integers(1, 150), st.integers(0, 999), st.integers(1, 6)
densities = st.sampled_from([0, 0.005, 0.05, 0.5, 1])
# Each shape of a panel is compiled once, so these widths share a few.
widths = st.sampled_from([1, 3, 49, 51, 55, 97, 111, 223])


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def pruned(rows, cols, density, seed, dtype=torch.float32):
    mask = random_mask(rows, cols, density, seed)
    mask[seed % rows] = False
    return (normal(rows, cols, seed=seed, dtype=dtype) * torch.from_numpy(mask)).to_sparse_csr()


def assert_near(output, reference, dtype):
    """A 16-bit output may be off by its one rounding, which sums in its own type would exceed."""
    assert output.dtype == dtype
    relative = torch.finfo(dtype).eps / 2 if dtype.itemsize == 2 else 0
    absolute = 1e-12 if dtype == torch.float64 else 2e-4
    torch.testing.assert_close(output.to_dense().double(), reference, rtol=relative, atol=absolute)


def assert_product(output, a, b):
    assert_near(output, a.to_dense().double() @ b.to_dense().double(), a.dtype)


def assert_gradients(a, b, threads):
    grad = normal(len(a), *b.shape[1:], seed=1, dtype=a.dtype)
    call = sparse.tiled(a, b, grad=grad, threads=threads)
    call()
    grad.neg_()  # Nothing may be left over from the first call.
    grad_a, grad_b = call()
    left, right, seed = (x.to_dense().double().reshape(len(x), -1) for x in (a, b, grad))
    assert_near(grad_a, seed @ right.T * (left != 0), a.dtype)
    assert_near(grad_b, (left.T @ seed).view(b.shape), a.dtype)


@pytest.fixture(autouse=True, scope="module")
def threads_on_small_inputs():
    with pytest.MonkeyPatch.context() as patch:
        for module, name in [
            (tiling, "OPERATIONS_PER_THREAD"),
            (windows, "NONZEROS_PER_THREAD"),
            (spgemm, "PRODUCTS_PER_THREAD"),
            (fused_cpu, "BYTES_PER_THREAD"),
        ]:
            patch.setattr(module, name, 1)
        yield


@pytest.fixture(scope="module")
def with_widest_panels():
    """More threads prefer narrower panels, each of which would have to be compiled."""
    cost = tiling._cost

    def cost_of_widest(work, tiling):
        return work.panels(tiling.width), tiling.width, cost(work, tiling)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "_cost", cost_of_widest)
        yield


@pytest.mark.slow
@given(sides, st.integers(1, 700), widths, densities, seeds, thread_counts)
@example(1, 1, 49, 0, 0, 2)
@example(3000, 300, 49, 0.3, 0, 2)
@settings(max_examples=80)
def test_sparse_times_dense_touches_nothing_beside_its_operands(with_widest_panels, m, k, n, density, seed, threads):
    a, margin = pruned(m, k, density, seed), 301
    around_b, around_out = (torch.full((rows * n + 2 * margin,), torch.nan) for rows in (k, m))
    b, out = (around[margin:-margin].view(-1, n) for around in (around_b, around_out))
    b.copy_(normal(k, n))
    multiply, _ = spmm.multiplier(Matrix.of(a), n, threads)
    multiply(b.data_ptr(), out.data_ptr())
    assert_product(out, a, b)
    assert around_b.isnan().sum() == around_out.isnan().sum() == 2 * margin


@given(sides, sides, densities, seeds, thread_counts)
def test_sparse_times_vector(m, k, density, seed, threads):
    a, b = pruned(m, k, density, seed), torch.zeros(k)
    call = sparse.tiled(a, b, threads=threads)
    b.copy_(normal(k))
    assert_product(call(), a, b)


@pytest.mark.slow
@given(sides, sides, st.sampled_from([(), (49,), (55,), (223,)]), densities, seeds, thread_counts)
def test_both_gradients(with_widest_panels, m, k, width, density, seed, threads):
    assert_gradients(pruned(m, k, density, seed), normal(k, *width), threads)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "shape"), [(torch.float64, (300, 13)), (torch.bfloat16, (300, 49))])
def test_other_types(dtype, shape):
    a, b = pruned(70, 300, 0.4, 1, dtype), normal(*shape, dtype=dtype)
    for operand in (b, b[:, 0]):
        assert_product(sparse.tiled(a, operand, threads=2)(), a, operand)
    if dtype == torch.bfloat16:
        assert_gradients(a, b, threads=2)


@pytest.mark.slow
@given(sides, sides, densities, seeds, st.integers(0, 40), st.integers(1, 5), st.integers(1, 3), st.integers(1, 3))
def test_any_tiling_gives_the_product_and_the_gradients(
    with_widest_panels, m, k, density, seed, piece_rows, parts, rows, columns
):
    a, b, choose = pruned(m, k, density, seed), normal(k, 223), tiling.choose
    cuts = {"piece_rows": piece_rows, "row_parts": parts * rows, "row_threads": rows, "column_threads": columns}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "choose", lambda *arguments: replace(choose(*arguments), **cuts))
        assert_product(sparse.tiled(a, b, threads=2)(), a, b)
        assert_gradients(a, b, threads=2)


@given(sides, st.integers(0, 5000), st.integers(1, 5000), densities, st.sampled_from([2, 4, 8]), st.integers(1, 130))
@settings(max_examples=200)
def test_a_chosen_tiling_stays_within_a_row_and_the_threads(m, k, n, density, element_bytes, threads):
    chosen = tiling.choose(tiling.Work(m, k, n, math.ceil(density * m * k), element_bytes), threads)
    assert chosen.lanes <= n and chosen.width - chosen.lanes < n
    assert 1 <= chosen.threads <= threads and chosen.row_parts % chosen.row_threads == 0


@pytest.mark.slow
@pytest.mark.skipif(simd.register_bytes() < 64, reason="the other tests already use the narrower registers")
def test_the_kernels_for_avx2():
    code = """
from test_tuned import *
a = pruned(70, 300, 0.4, 1)
for b in (normal(300), normal(300, 49)):
    call = sparse.tiled(a, b, threads=2)
    assert call.info["lanes"] == 8 and simd.register_bytes() == 32
    assert_product(call(), a, b)
"""
    haswell = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    environment = {**os.environ, **haswell, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_an_unused_row_of_the_dense_operand_does_not_reach_the_output():
    a, b = torch.tensor([[1.0, 0], [0, 0]]).to_sparse_csr(), torch.ones(2, 49)
    b[1] = torch.nan
    assert sparse.tiled(a, b)().tolist() == [[1] * 49, [0] * 49]
    a, vector = torch.ones(20, 40).index_fill(1, torch.tensor(0), 0), torch.ones(40)
    a[3], vector[0] = 0, torch.nan
    assert sparse.tiled(a.to_sparse_csr(), vector)().tolist() == a.sum(1).tolist()


@given(sides, sides, st.sampled_from([1, 49, 111]), densities, densities, seeds, thread_counts)
@settings(max_examples=80)
def test_sparse_times_sparse(with_widest_panels, m, k, n, left, right, seed, threads):
    a, b = pruned(m, k, left, seed), pruned(k, n, right, seed + 1)
    output = sparse.tiled(a, b, threads=threads)()
    assert_product(output, a, b)
    assert output.is_sparse_csr and output._nnz() == output.to_dense().count_nonzero()


def test_the_method_follows_the_density_and_expanding_is_in_the_call(with_widest_panels):
    calls = {}
    for density in (0.005, 0.5):
        a, b = pruned(200, 200, density, 0), pruned(200, 223, density, 1)
        calls[density] = sparse.tiled(a, b)
        b.values().mul_(2)
        assert_product(calls[density](), a, b)
    assert [call.info["method"] for call in calls.values()] == ["scatter", "expand"]


def mhc_operands(batch, n, c, dtype):
    generator = torch.Generator().manual_seed(batch * n + c)
    x, h, residual = (torch.randn(shape, generator=generator) for shape in [(batch, c), (batch, n), (batch, n * c)])
    x[0, :5] = torch.tensor([torch.inf, -0.0, 1e-40, 3e38, torch.nan])[:c]
    h[-1, -1] = torch.tensor(0x7FFFFFFF, dtype=torch.int32).view(torch.float32) if c % 2 else 0
    return x.to(dtype), h, residual.to(dtype)


def assert_same_bits(ours, theirs):
    assert torch.equal(ours.isnan(), theirs.isnan())
    assert torch.equal(*(x.masked_fill(x.isnan(), 0).view(torch.uint8) for x in (ours, theirs)))


@pytest.mark.slow
@given(
    st.integers(1, 9),
    st.integers(1, 5),
    sides,
    st.sampled_from([torch.bfloat16, torch.float16, torch.float32]),
    thread_counts,
)
@example(700, 4, 8192, torch.bfloat16, 2)  # larger than most caches
def test_fused_mhc_equals_plain_torch_bit_for_bit(batch, n, c, dtype, threads):
    operands = mhc_operands(batch, n, c, dtype)
    assert_same_bits(mhc.fused(*operands, threads=threads)(), mhc.eager(*operands)())


def test_balanced_parts_cover_every_row():
    assert packing.balanced(np.array([0, 0, 10, 10, 20, 20]), 2).tolist() == [0, 2, 5]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneMKL is for x86-64")
@given(sides, sides, widths, seeds, st.sampled_from([torch.float32, torch.float64]))
def test_onemkl_follows_its_dense_operand(m, k, n, seed, dtype):
    a, b = pruned(m + 1, k + 20, 0.6, seed, dtype), normal(n, k + 20, dtype=dtype).T.squeeze(1)
    call = sparse.mkl(a, b, threads=1 + seed % 2)
    b.neg_()
    assert_product(call(), a, b)


def test_without_its_package_onemkl_names_the_extra(monkeypatch):
    monkeypatch.setattr(one_mkl.metadata, "files", lambda name: None)
    one_mkl._library.cache_clear()
    with pytest.raises(Unsupported, match="`mkl` extra"):
        sparse.mkl(pruned(4, 4, 1, 0), normal(4))
