"""The fp8 family's operands and references.

Quantising alone causes an error of 4%, which would hide a dropped or swapped tile. So a kernel is compared with the
exact product of the operands as it quantised them. Its error against the unquantised product is reported separately.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from flopline.families.fp8.arithmetic import quantize_blocks, quantize_columns, scale_for, to_fp8
from flopline.families.fp8.cases import TILE_K, TILE_M, TILE_N, Fp8Case
from flopline.operations import problem
from flopline.operations.problem import Part, against, expect, spans

# A correct bfloat16 kernel errs by up to 1.1e-2 in a tile; one k tile dropped at k=16384 gives 8.9e-2.
TILE_LIMIT = 2e-2

# These are the ways in which a kernel may quantise. In order: lhs has a scale for each block of each row; lhs has a
# scale for each row; each operand has a single scale; only rhs is quantised; neither operand is quantised.
SCHEMES = ("blocks", "rows", "tensor", "rhs_only", "none")
ROWS_AT_ONCE = 4 * TILE_M


class Problem(problem.Problem):
    def __init__(self, case: Fp8Case, device: torch.device) -> None:
        super().__init__(device)
        self.case = case
        self.width = TILE_K * case.tiles[2]
        dtype = problem.torch_dtype(case.dtype)
        self.lhs = self.normal("lhs", (case.m, case.k), dtype)
        self._vary_blocks("first")
        self.rhs = self.normal("rhs", (case.k, case.n), dtype).mul_(self._factors("columns", (case.n,)))
        self.rhs_quantized, self.rhs_scale = quantize_columns(self.rhs)
        self.args = (self.lhs, self.rhs_quantized, self.rhs_scale)
        self.varying = (self.lhs,)
        self.keywords = {"tiles": case.tiles}
        self.optional_keywords = {"rhs": self.rhs}

    def _factors(self, name: str, shape: tuple[int, ...]) -> Tensor:
        """Draw factors between 1/2 and 2. Without them all scales are alike, and a misplaced one goes unnoticed."""
        return self.normal(name, shape, torch.float32).tanh().exp2()

    def _vary_blocks(self, name: str) -> None:
        blocks = self.lhs.unflatten(1, (-1, self.width))
        blocks.mul_(self._factors(name, (*blocks.shape[:2], 1)))

    def refill(self) -> None:
        super().refill()
        self._vary_blocks("second")

    def _reference(self, scheme: str, rows: slice, cols: slice) -> Tensor:
        lhs = self.lhs[rows]
        rhs, factors = self.rhs_quantized[:, cols], self.rhs_scale[cols].double()
        if scheme in ("blocks", "rows"):
            values, scale = quantize_blocks(lhs, self.width if scheme == "blocks" else self.case.k)
            lhs = (values.float() * scale.float()).flatten(1)
        elif scheme == "tensor":
            left, right = (scale_for(torch.stack(torch.aminmax(whole)), 0) for whole in (self.lhs, self.rhs))
            lhs, rhs, factors = to_fp8(lhs, left), to_fp8(self.rhs[:, cols], right), left.double() * right.double()
        elif scheme == "none":
            rhs, factors = self.rhs[:, cols], torch.ones_like(factors)
        total = torch.zeros(len(lhs), rhs.shape[1], dtype=torch.float64, device=self.device)
        for terms in spans(self.case.k, 2048):
            total.addmm_(lhs[:, terms].double(), rhs[terms].double())
        return total.mul_(factors)

    def _scheme(self, out: Tensor) -> str:
        """Return the scheme that best matches a corner of the output. The whole output must then match it."""
        corner = slice(0, 16), slice(0, 64)
        return min(SCHEMES, key=lambda s: against(out[corner], self._reference(s, *corner))[0].norm().item())

    def _tiles(self, scheme: str, out: Tensor) -> Iterator[tuple[str, problem.Block]]:
        for rows in spans(self.case.m, ROWS_AT_ONCE):
            for cols in spans(self.case.n, TILE_N):
                difference, reference = against(out[rows, cols], self._reference(scheme, rows, cols))
                for tile in spans(len(reference), TILE_M):
                    name = f"the tile at row {rows.start + tile.start}, column {cols.start}"
                    yield name, (difference[tile], reference[tile])

    def parts(self, output: Any) -> Iterator[Part]:
        out = expect(output, (self.case.m, self.case.n), self.lhs.dtype)
        # Blocks are summed in the output's type, so the error may grow when there are very many of them.
        limit = TILE_LIMIT * max(1.0, math.sqrt(self.case.k / self.width / 64))
        for name, block in self._tiles(self._scheme(out), out):
            yield Part(name, [block], limit, 0.0)

    def details(self, output: Any) -> dict[str, Any]:
        squares = [[part.square().sum().item() for part in block] for _, block in self._tiles("none", output)]
        lost, signal = map(sum, zip(*squares, strict=True))
        scheme = self._scheme(output)
        arithmetic = self.case.dtype if scheme in ("rhs_only", "none") else self.case.arithmetic
        return {"quantization": scheme, "quantization_error": math.sqrt(lost / signal), "arithmetic": arithmetic}
