import sys
from collections import Counter

import ml_dtypes
import numpy as np

sbuf, psum, shared_hbm = "sbuf", "psum", "shared_hbm"
float32, float16, bfloat16, uint8 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16, np.uint8))
float8_e4m3 = np.dtype(ml_dtypes.float8_e4m3)  # ends at 240, and does not saturate
add, multiply, maximum, minimum = np.add, np.multiply, np.maximum, np.minimum
abs, copy = np.abs, np.positive

PARTITIONS = 128
PARTITION_BYTES = {sbuf: 208 * 1024, psum: 2048}  # What a kernel may use of Trn2's SBUF, and one bank of PSUM.

launch = {}
# The bytes of a partition that each line of the kernel has allocated in SBUF. A line in a loop reuses its tile.
sbuf_bytes = {}
work = Counter()  # For the last launch, the elements that each engine of each core has worked on.


class NkiTensor:
    def __init__(self, data, buffer):
        self.data, self.buffer, self.shape, self.dtype = data, buffer, data.shape, data.dtype
        self.written_by_matmul = False

    def __getitem__(self, key):
        assert isinstance(key, tuple) and len(key) == len(self.shape), "every axis must be indexed"
        for index, size in zip(key, self.shape, strict=True):
            start, stop = (index.start, index.stop) if isinstance(index, slice) else (index, index + 1)
            assert 0 <= start < stop <= size, f"{index} is outside an axis of {size}"
        assert self.buffer == shared_hbm or isinstance(key[0], slice), "the partition axis cannot be dropped"
        return NkiTensor(self.data[key], self.buffer)

    def view(self, dtype):
        return NkiTensor(self.data.view(dtype), self.buffer)

    def reshape_dim(self, dim, shape):
        assert dim > 0 or self.buffer == shared_hbm
        return NkiTensor(self.data.reshape(*self.shape[:dim], *shape, *self.shape[dim + 1 :]), self.buffer)


def ndarray(shape, dtype, buffer=sbuf):
    assert isinstance(shape, tuple) and len(shape) >= 2
    fresh = NkiTensor(np.full(shape, np.nan, dtype), buffer)
    if buffer != shared_hbm:
        assert shape[0] <= PARTITIONS and fresh.data[0].nbytes <= PARTITION_BYTES[buffer], f"{shape} is too large"
        if buffer == sbuf:
            caller = sys._getframe(1)
            sbuf_bytes[caller.f_code, caller.f_lineno] = fresh.data[0].nbytes
            assert sum(sbuf_bytes.values()) <= PARTITION_BYTES[sbuf], "the tiles do not fit in SBUF together"
        return fresh
    # The cores of a launch see one and the same.
    if launch["allocated"] == len(launch["shared"]):
        launch["shared"].append(fresh)
    launch["allocated"] += 1
    return launch["shared"][launch["allocated"] - 1]


def program_ndim():
    return int(launch["cores"] is not None)


def program_id(axis):
    assert axis < program_ndim()
    return launch["core"]


def num_programs(axes=None):
    assert program_ndim()
    return launch["cores"]
