"""A convolution as sparse @ dense, without im2col.

With a stride of 1, the pixels that one weight multiplies are the padded image itself, flattened and shifted. So a row
of the dense operand is only an offset. Each row of the output then has a few columns too many, which are cut off.
With a larger stride, the image is first split into *phases*: one plane for each remainder of a pixel's position.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from flopline.families.sparse.tuned import spmm
from flopline.families.sparse.tuned.matrix import Indices, Matrix


@dataclass(frozen=True)
class Axis:
    """The height or the width of a convolution. `before` and `after` count the zeros around the image."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.reach) // self.stride + 1

    @property
    def phases(self) -> int:
        return min(self.stride, self.reach)

    def taps(self) -> tuple[Indices, Indices]:
        """Return the shift and the phase of each of the kernel's positions."""
        return np.divmod(self.dilation * np.arange(self.kernel), self.stride)


def prepare(matrix: Matrix, vertical: Axis, horizontal: Axis, batch: int, pool: int) -> Callable[[Tensor], Tensor]:
    """Return a function that maps [batch, channels, height, width] to the output. `batch` only decides the threads.

    The matrix has a column for each [channel, kernel row, kernel column].
    """
    m, channels = matrix.m, matrix.k // (vertical.kernel * horizontal.kernel)
    # The zeros after one row also serve as those before the next. The last row then needs one more below it.
    shared_width = horizontal.size + max(horizontal.before, horizontal.after)
    width = max(math.ceil(shared_width / horizontal.stride), horizontal.outputs)
    right = width * horizontal.stride - horizontal.before - horizontal.size
    height = math.ceil((vertical.before + vertical.size + vertical.after) / vertical.stride)
    if right < horizontal.after:
        height += 1
    padding = (horizontal.before, right, vertical.before, height * vertical.stride - vertical.before - vertical.size)

    (down, row_phase), (across, column_phase) = vertical.taps(), horizontal.taps()
    phases = vertical.phases * horizontal.phases
    planes = np.arange(channels)[:, None, None] * phases + row_phase[:, None] * horizontal.phases + column_phase
    row_starts = (planes * height + down[:, None]) * width + across
    layout = spmm.Layout(row_starts.ravel(), channels * phases * height * width)
    n = (vertical.outputs - 1) * width + horizontal.outputs
    product = spmm.Product(matrix, n, pool, batch=batch, layout=layout)
    is_padded, is_strided = any(padding), (vertical.stride, horizontal.stride) != (1, 1)
    out_shape = (m, vertical.outputs, horizontal.outputs)

    def forward(x: Tensor) -> Tensor:
        images = x.shape[0]
        if is_padded:
            x = torch.constant_pad_nd(x, padding)
        if is_strided:
            split = x.reshape(images, channels, height, vertical.stride, width, horizontal.stride)
            x = split.permute(0, 1, 3, 5, 2, 4)[:, :, : vertical.phases, : horizontal.phases]
        dense = x.contiguous()
        out = x.new_empty((images, *out_shape) if width == horizontal.outputs else (images, m, n))
        product.run(dense.data_ptr(), out.data_ptr(), batch=images)
        if width == horizontal.outputs:
            return out
        return out.as_strided((images, *out_shape), (m * n, n, width, 1)).contiguous()

    return forward
