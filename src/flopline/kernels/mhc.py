"""mHC-post in plain torch, and through torch.compile."""

import os
import shutil
from functools import partial

import torch
from torch import Tensor

from flopline.errors import Unsupported
from flopline.kernels import Call


def post(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor) -> Tensor:
    mixed = h_post[:, :, None] * x_layer_out.float()[:, None, :]
    return (mixed.flatten(1) + x_res.float()).to(x_res.dtype)


def eager(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor) -> Call:
    return partial(post, x_layer_out, h_post, x_res)


def compiled(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor) -> Call:
    if x_res.device.type == "cpu" and not shutil.which(os.environ.get("CXX", "g++")):
        raise Unsupported("torch.compile needs a C++ compiler on the CPU; install g++ or set CXX")
    # torch stops compiling a function after eight shapes, so each case starts afresh.
    torch.compiler.reset()
    # One thread compiles, as a pool of compiling processes would still be starting during the timing.
    function = torch.compile(post, fullgraph=True, dynamic=False, options={"compile_threads": 1})
    call = partial(function, x_layer_out, h_post, x_res)
    call()
    return call
