"""The tuned kernels, on odd shapes and edge cases."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import random_mask

from flopline.families.mhc import kernels as mhc
from flopline.families.sparse import kernels as sparse
from flopline.families.sparse.tuned import packing

sides, seeds, thread_counts = st.integers(1, 150), st.integers(0, 999), st.sampled_from([1, 2])
densities = st.sampled_from([0, 0.005, 0.05, 0.5, 1])


def pruned(rows, cols, density, seed, dtype=torch.float32):
    mask = random_mask(rows, cols, density, seed)
    mask[seed % rows] = False
    values = torch.randn(rows, cols, generator=torch.Generator().manual_seed(seed), dtype=dtype)
    return (values * torch.from_numpy(mask)).to_sparse_csr()


def assert_product(output, a, b):
    reference = a.to_dense().double() @ b.to_dense().double()
    assert output.dtype == a.dtype
    tolerance = 1e-12 if a.dtype == torch.float64 else 2e-4
    torch.testing.assert_close(output.to_dense().double(), reference, rtol=0, atol=tolerance)


@pytest.fixture(autouse=True, scope="module")
def threads_on_small_inputs():
    from flopline.families.mhc import fused_cpu
    from flopline.families.sparse.tuned import spgemm

    with pytest.MonkeyPatch.context() as patch:
        for module, name in [
            (packing, "OPERATIONS_PER_THREAD"),
            (spgemm, "PRODUCTS_PER_THREAD"),
            (fused_cpu, "BYTES_PER_THREAD"),
        ]:
            patch.setattr(module, name, 1)
        yield


# Each width of a panel is compiled once, so these widths share a few.
@given(
    sides, st.integers(1, 700), st.sampled_from([1, 3, 4, 49, 56, 98, 112, 196, 784]), densities, seeds, thread_counts
)
@example(1, 1, 49, 0, 0, 2)
@example(3000, 300, 49, 0.3, 0, 2)
@settings(max_examples=80)
def test_sparse_times_dense(m, k, n, density, seed, threads):
    a, b = pruned(m, k, density, seed), torch.randn(k, n)
    call = sparse.tiled(a, b, threads=threads)
    b.normal_()
    assert_product(call(), a, b)


@pytest.mark.parametrize("shape", [(300,), (300, 13)])
def test_float64_and_vectors(shape):
    a, b = pruned(70, 300, 0.4, 1, torch.float64), torch.randn(shape, dtype=torch.float64)
    assert_product(sparse.tiled(a, b, threads=1)(), a, b)


@given(sides, sides, densities, seeds, st.integers(0, 40), st.integers(1, 5), thread_counts)
def test_any_tiling_gives_the_product(m, k, density, seed, piece_rows, row_parts, threads):
    a, b, choose = pruned(m, k, density, seed), torch.randn(k, 98), packing.choose
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            packing, "choose", lambda *sizes: replace(choose(*sizes), piece_rows=piece_rows, row_parts=row_parts)
        )
        assert_product(sparse.tiled(a, b, threads=threads)(), a, b)


def test_an_unused_row_of_the_dense_operand_does_not_reach_the_output():
    a, b = torch.tensor([[1.0, 0], [0, 0]]).to_sparse_csr(), torch.ones(2, 49)
    b[1] = torch.nan
    assert sparse.tiled(a, b)().tolist() == [[1] * 49, [0] * 49]


@given(sides, sides, st.sampled_from([1, 49, 196]), densities, densities, seeds, thread_counts)
@settings(max_examples=80)
def test_sparse_times_sparse(m, k, n, left, right, seed, threads):
    a, b = pruned(m, k, left, seed), pruned(k, n, right, seed + 1)
    output = sparse.tiled(a, b, threads=threads)()
    assert_product(output, a, b)
    assert output.is_sparse_csr and output._nnz() == output.to_dense().count_nonzero()


def test_the_method_follows_the_density_and_expanding_is_in_the_call():
    calls = {}
    for density in (0.005, 0.5):
        a, b = pruned(200, 200, density, 0), pruned(200, 196, density, 1)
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
