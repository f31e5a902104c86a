"""The sparse family's operands and references. Only positions come from a file; the values are random."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.fx.experimental.symbolic_shapes  # The first backward pass would otherwise import this in every worker.
from scipy.sparse import coo_array, csr_array, issparse
from torch import Tensor

from flopline.checks import problem
from flopline.checks.problem import BLOCK_ELEMENTS, Block, Part, expect, spans
from flopline.errors import BadInput, WrongOutput
from flopline.families.sparse import coverage, random_matrices
from flopline.families.sparse.cases import SparseCase
from flopline.families.sparse.datasets import formats, smtx
from flopline.schema.dtypes import DTYPES

Array = Any  # This is a NumPy array or a SciPy CSR array.

# A reference is quicker to compute densely if the matrix has at most this many elements and at least this density.
DENSE_ELEMENTS = 8 * BLOCK_ELEMENTS
DENSE_SHARE = 0.01
DENSE_ELEMENTS_ON_DEVICE = 2**26


class Problem(problem.Problem):
    def __init__(self, case: SparseCase, device: torch.device) -> None:
        super().__init__(device)
        self.case = case
        self.dtype = problem.torch_dtype(case.dtype)
        left = _pattern(formats.read(case.stored) if case.stored else random_matrices.pattern(case.m, case.k, case.nnz))
        self.a = self._with_values("a", _two_of_four(left) if case.two_four else left)
        largest = max(case.m * case.k, case.k * case.n, case.m * case.n)
        self.checks_densely = device.type != "cpu" and largest <= DENSE_ELEMENTS_ON_DEVICE
        if case.op == "spgemm":
            right = _pattern(formats.read(case.right_stored)) if case.right_stored else left.T.tocsr()
            self.b = self._with_values("b", right)
        else:
            self.b = self.normal("b", (case.k, case.n) if case.op == "spmm" else (case.k,), self.dtype)
        self.args = (self.a, self.b)
        self.names, self.varying = ["a", "b", "grad"], (self.b,)
        self.shape = (case.m, *self.b.shape[1:])
        if case.backward:
            self.keywords = {"grad": self.normal("grad", self.shape, self.dtype)}
            self.required_keywords = {"grad": "the kernel has no backward pass: it takes no `grad` keyword"}
            self.varying += (self.keywords["grad"],)

    def _with_values(self, name: str, pattern: csr_array) -> Tensor:
        offsets, columns = (torch.from_numpy(x).to(self.device, torch.int32) for x in (pattern.indptr, pattern.indices))
        values = self.normal(name, (pattern.nnz,), self.dtype)
        return torch.sparse_csr_tensor(offsets, columns, values, pattern.shape, check_invariants=False)

    def parts(self, output: Any) -> Iterator[Part]:
        case = self.case
        if self.checks_densely:
            yield from self._dense_parts(output)
            return
        a, b = _array(self.a), _array(self.b)
        if not case.backward:
            out = expect(output, self.shape, self.dtype, sparse_too=True)
            part = self._part("output", self._product_blocks(out, a, b), _longest_row(a), case.m * case.n)
            yield part if issparse(b) else replace(part, shape=self.shape)
            return
        grad_a, grad_b = self._gradients(output)
        grad, a_t = _array(self.keywords["grad"]), a.T.tocsr()
        yield self._part("grad_a", self._sampled_blocks("grad_a", grad_a, a, grad, b), case.n, case.nnz)
        if issparse(b):
            blocks = self._sampled_blocks("grad_b", grad_b, b, a_t, grad.T)
        else:
            blocks = self._product_blocks(grad_b, a_t, grad)
        yield self._part("grad_b", blocks, _longest_row(a_t), case.right_nnz or case.k * case.n)

    def _product_blocks(self, out: Tensor, a: csr_array, b: Array) -> Iterator[Block]:
        rows_of_out = _rows_of(out)
        for rows, product in _products(a, b):
            got, reference = rows_of_out(rows), self.truth(rows, product)
            if issparse(reference):
                yield torch.from_numpy((csr_array(got) - reference).data), torch.from_numpy(reference.data)
            else:
                yield torch.from_numpy(_dense(got) - reference), torch.from_numpy(reference)

    def _sampled_blocks(self, name: str, out: Tensor, pattern: csr_array, left: Array, right: Array) -> Iterator[Block]:
        """Compare with left @ right.T at the pattern's positions. A pruned operand has a gradient only there."""
        rows_of_out, right = _rows_of(out), _dense_if_quicker(right)
        for rows in spans(pattern.shape[0], BLOCK_ELEMENTS // max(left.shape[1], min(pattern.shape[1], 4096))):
            if (wanted := pattern[rows].tocoo()).nnz:
                got = np.asarray(rows_of_out(rows)[wanted.row, wanted.col]).ravel()
                reference = self.truth((name, rows), partial(_sampled_product, wanted, left[rows], right))
                yield torch.from_numpy(got - reference), torch.from_numpy(reference)

    def _gradients(self, output: Any) -> list[Tensor]:
        if not isinstance(output, tuple) or len(output) != 2:
            raise WrongOutput("a backward call must return both gradients, as (grad_a, grad_b)")
        return [
            expect(got, of.shape, self.dtype, sparse_too=True) for got, of in zip(output, (self.a, self.b), strict=True)
        ]

    def _dense_parts(self, output: Any) -> Iterator[Part]:
        """Compare with dense float64 products, which on an accelerator are far quicker than a copy to the host."""
        case = self.case
        a, b = (x.to_dense().double().reshape(len(x), -1) for x in (self.a, self.b))
        longest_row, longest_column = (int((a != 0).sum(axis).max()) for axis in (1, 0))

        def block(got: Tensor, reference: Tensor, pruned: Tensor | None = None) -> Iterator[Block]:
            difference = got.to_dense().double().reshape(reference.shape) - reference
            yield (difference, reference) if pruned is None else (difference[pruned != 0], reference[pruned != 0])

        if not case.backward:
            out = expect(output, self.shape, self.dtype, sparse_too=True)
            yield self._part("output", block(out, a @ b), longest_row, case.m * case.n)
            return
        (grad_a, grad_b), grad = self._gradients(output), self.keywords["grad"].double().reshape(case.m, -1)
        yield self._part("grad_a", block(grad_a, grad @ b.T, a), case.n, case.nnz)
        blocks = block(grad_b, a.T @ grad, b if case.op == "spgemm" else None)
        yield self._part("grad_b", blocks, longest_column, case.right_nnz or case.k * case.n)

    def _part(self, name: str, blocks: Iterator[Block], terms: int, elements: int) -> Part:
        limit = problem.sum_limit(self.case.dtype, terms)
        if DTYPES[self.case.dtype].bytes == 2:
            # Unlike dense libraries, sparse ones sum 16-bit products in the 16-bit type.
            limit += 0.5 * DTYPES[self.case.dtype].roundoff * math.sqrt(terms)
        return Part(name, blocks, limit, math.sqrt(max(1.0, self.case.products / max(1, elements))))

    def details(self, output: Any) -> dict[str, Any]:
        details: dict[str, Any] = {}
        if self.case.stored and self.case.stored.tensor:
            with suppress(BadInput, OSError):  # Another shard may be damaged, though this case does not need it.
                details["checkpoint"] = coverage.checkpoint_size(self.case.stored.path)
        if self.case.op == "spgemm":
            a, b = (_array(operand).astype(bool).astype(np.float32) for operand in (self.a, self.b))
            nnz = self.truth("non-zeros", lambda: sum(int((product() != 0).sum()) for _, product in _products(a, b)))
            details |= {"product_nnz": nnz, "bytes": self.case.bytes_with(nnz)}
        return details


def _pattern(read: smtx.Pattern) -> csr_array:
    return csr_array((np.ones(len(read.columns), bool), read.columns, read.offsets), shape=(read.rows, read.cols))


def _two_of_four(pattern: csr_array) -> csr_array:
    """Keep two of every four positions along a row, preferring the pattern's own and filling up at random."""
    fours = pattern.toarray().reshape(-1, 4)
    ranks = (fours + np.random.default_rng(0).random(fours.shape, np.float32)).argsort(1).argsort(1)
    return csr_array((ranks >= 2).reshape(pattern.shape))


def _longest_row(matrix: csr_array) -> int:
    return int(np.diff(matrix.indptr).max())


def _array(tensor: Tensor) -> Array:
    """Convert to a 2-D float64 array for NumPy or SciPy, which share no code with torch's sparse kernels."""
    tensor = tensor.cpu()
    if tensor.layout == torch.strided:
        return tensor.double().numpy().reshape(len(tensor), -1)
    if tensor.layout == torch.sparse_csr:
        where = (tensor.col_indices().numpy(), tensor.crow_indices().numpy())
        matrix = csr_array((tensor.values().double().numpy(), *where), shape=tensor.shape)
        try:
            matrix.check_format()
        except ValueError as error:
            raise WrongOutput(f"the output is not valid CSR: {error}") from None
        return matrix
    if tensor.dim() != 2 or tensor.dense_dim():
        return _array(tensor.to_dense())
    coo = tensor.to_sparse_coo()
    return csr_array((coo._values().double().numpy(), tuple(coo._indices().numpy())), shape=tensor.shape)


def _rows_of(tensor: Tensor) -> Any:
    """Return a function that maps a slice to those rows. A dense tensor is converted only piece by piece."""
    if tensor.layout == torch.strided:
        return lambda rows: _array(tensor[rows])
    return _array(tensor).__getitem__


def _dense_if_quicker(matrix: Array) -> Array:
    size = math.prod(matrix.shape)
    dense = issparse(matrix) and size <= DENSE_ELEMENTS and matrix.nnz >= DENSE_SHARE * size
    return matrix.toarray() if dense else matrix


def _dense(matrix: Array) -> Array:
    return matrix.toarray() if issparse(matrix) else matrix


def _products(a: csr_array, b: Array) -> Iterator[tuple[slice, Callable[[], Array]]]:
    """Cut a @ b into blocks of rows, each with the function that computes it."""
    b = _dense_if_quicker(b)
    per_row = b.shape[1]
    if issparse(b):
        per_row = min(per_row, 1 + a.nnz * _longest_row(b) // a.shape[0])

    def product(rows: slice) -> Array:
        left = a[rows] if issparse(b) else _dense_if_quicker(a[rows])
        # torch multiplies the dense blocks, because NumPy's idle threads would spin during the timing that follows.
        return left @ b if issparse(left) else (torch.from_numpy(left) @ torch.from_numpy(b)).numpy()

    return ((rows, partial(product, rows)) for rows in spans(a.shape[0], BLOCK_ELEMENTS // per_row))


def _sampled_product(wanted: coo_array, left: Array, right: Array) -> Array:
    """Return left @ right.T at the wanted positions."""
    block = torch.from_numpy(_dense(left))
    used, position = np.unique(wanted.col, return_inverse=True)
    sampled = np.empty(wanted.nnz)
    for some in spans(len(used), DENSE_ELEMENTS // max(block.shape)):
        full = (block @ torch.from_numpy(_dense(right[used[some]])).T).numpy()
        inside = (some.start <= position) & (position < some.stop)
        sampled[inside] = full[wanted.row[inside], position[inside] - some.start]
    return sampled
