"""A convolution as sparse @ dense, without im2col.

With a stride of 1, the pixels that one weight multiplies are the padded image itself, flattened and shifted. So a row
of the dense operand is only an offset. Each row of the output then has a few columns too many, which are cut off.
With a larger stride, the image is first split into *phases*: one plane for each remainder of a pixel's position.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from flopline.families.sparse.tuned import planes, spmm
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

    def cut(self, padded_size: int) -> planes.Cut:
        return planes.Cut(self.size, padded_size, self.before, self.stride, self.phases)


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

    (down, row_phase), (across, column_phase) = vertical.taps(), horizontal.taps()
    phases = vertical.phases * horizontal.phases
    plane = np.arange(channels)[:, None, None] * phases + row_phase[:, None] * horizontal.phases + column_phase
    row_starts = (plane * height + down[:, None]) * width + across
    layout = spmm.Layout(row_starts.ravel(), channels * phases * height * width)
    n = (vertical.outputs - 1) * width + horizontal.outputs
    product = spmm.Product(matrix, n, pool, batch=batch, layout=layout)
    out_shape, element_bytes = (m, vertical.outputs, horizontal.outputs), matrix.values.element_size()
    pad = crop = None
    if (height, width, vertical.stride, horizontal.stride) != (vertical.size, horizontal.size, 1, 1):
        cuts, pixels = (vertical.cut(height), horizontal.cut(width)), vertical.size * horizontal.size
        pad = planes.prepare(element_bytes, *cuts, plane_elements=pixels, planes=batch * channels, pool=pool)
    if width != horizontal.outputs:
        cuts = planes.Cut(vertical.outputs, vertical.outputs), planes.Cut(width, horizontal.outputs)
        crop = planes.prepare(element_bytes, *cuts, plane_elements=n, planes=batch * m, pool=pool)

    def forward(x: Tensor) -> Tensor:
        images = x.shape[0]
        dense = image = x.contiguous()
        if pad:
            dense = x.new_empty(images, layout.elements)
            pad(images * channels, image.data_ptr(), dense.data_ptr())
        out = x.new_empty(images, *out_shape)
        wide = x.new_empty(images, m, n) if crop else out
        product.run(dense.data_ptr(), wide.data_ptr(), batch=images)
        if crop:
            crop(images * m, wide.data_ptr(), out.data_ptr())
        return out

    return forward
