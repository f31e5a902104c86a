"""A gemm kernel in C, loaded with ctypes. In a Git repository that holds this folder's files at its root:

flopline run family=gemm cases=256x256x256 'kernels=[torch,kernel.in_c]' build=make
flopline tune family=gemm cases=256x256x256 kernels=kernel.in_c build=make options.tile=32,64,128,256
flopline ab family=gemm cases=256x256x256 kernels=kernel.in_c --build make --base-rev HEAD
"""

import ctypes
from pathlib import Path

import torch

import flopline


def in_c(a, b, *, tile=128, depth=64):
    """`tile` and `depth` are the columns and the rows of the piece of b that is worked on at once."""
    is_plain = all(x.dim() == 2 and x.is_contiguous() and x.device.type == "cpu" for x in (a, b))
    if not is_plain or a.dtype != torch.float32 or min(tile, depth) < 1:
        raise flopline.Unsupported("it needs row-major float32 matrices on the CPU, and tiles of at least 1 x 1")
    # The path is relative to this file, so that each revision loads the library that was built in its own tree.
    gemm = ctypes.CDLL(str(Path(__file__).with_name("libgemm.so"))).gemm
    gemm.argtypes, gemm.restype = [ctypes.c_void_p] * 3 + [ctypes.c_long] * 5, None
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)

    def call():
        gemm(a.data_ptr(), b.data_ptr(), out.data_ptr(), m, k, n, tile, depth)
        return out

    return call
