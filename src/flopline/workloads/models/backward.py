"""The GEMMs of a backward pass, which follow from those of the forward pass."""

from flopline.workloads.shapes import Gemm


def with_backward(gemms: list[Gemm]) -> list[Gemm]:
    """Add the backward pass, in which each matmul has two more, each with one operand transposed."""
    flip = {"n": "t", "t": "n"}
    found = []
    for g in gemms:
        a, b = g.layout[0], g.layout[1]
        # A transposed operand's gradient is computed transposed, so that it is stored as the operand is.
        of_right = (g.n, g.m, g.k, g.count, "t" + a) if b == "t" else (g.k, g.m, g.n, g.count, flip[a] + "n")
        found += [
            g,
            Gemm(f"{g.name} (input gradient)", g.batch, g.m, g.n, g.k, g.count, "n" + flip[b]),
            Gemm(f"{g.name} (weight gradient)", g.batch, *of_right),
        ]
    return found
