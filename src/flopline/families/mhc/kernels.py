"""The mHC-post kernels. All but TileOPs' write into a preallocated output, so that page faults are not timed."""

import shutil
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flopline.errors import Unsupported
from flopline.kernel_tools import Call, with_info
from flopline.kernel_tools.requirements import require_cpp_compiler, require_triton


def post(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor, out: Tensor) -> Tensor:
    mixed = h_post[:, :, None] * x_layer_out.float()[:, None, :]
    return out.copy_(mixed.flatten(1) + x_res.float())


def eager(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor) -> Call:
    """Compute it in plain torch, one operator after another, with temporaries in between."""
    return partial(post, x_layer_out, h_post, x_res, torch.empty_like(x_res))


def compiled(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor) -> Call:
    """Let torch.compile generate one kernel from the plain torch code."""
    place = x_res.device.type
    if place == "cpu":
        require_cpp_compiler()
    if place == "cuda":
        require_triton()
    if place == "neuron":
        function = torch.compile(post, fullgraph=True, dynamic=False, backend="neuron")
    else:
        # Compile in one thread, because a pool of compiler processes would still be starting during the timing.
        options: dict[str, Any] = {"compile_threads": 1}
        if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            # Skip Inductor's test builds for AVX, which take half of the compile time. Every compiler that can build
            # torch's headers supports AVX.
            options["cpp.vec_isa_ok"] = True
        function = torch.compile(post, fullgraph=True, dynamic=False, options=options)
    call = partial(function, x_layer_out, h_post, x_res, torch.empty_like(x_res))
    call()
    return call


def fused(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor, *, threads: int | None = None, tune: bool = True) -> Call:
    """Make a single pass over the data with Flopline's own kernel, in numba on a CPU and in Triton on a GPU."""
    if not all(operand.is_contiguous() for operand in (x_layer_out, h_post, x_res)):
        raise Unsupported("the fused kernel needs contiguous operands")
    if x_res.device.type == "cpu":
        from flopline.families.mhc import fused_cpu

        return fused_cpu.fused(x_layer_out, h_post, x_res, threads)
    if not x_res.is_cuda:
        raise Unsupported("the fused kernel runs on the CPU and on CUDA; use `compiled`")
    require_triton()
    from flopline.families.mhc import fused_triton

    return fused_triton.fused(x_layer_out, h_post, x_res, tune)


def tileops(x_layer_out: Tensor, h_post: Tensor, x_res: Tensor, *, tune: bool = True) -> Call:
    """Run the CUDA kernel of the TileOPs library."""
    if not x_res.is_cuda or x_res.dtype != torch.bfloat16:
        raise Unsupported("TileOPs' operator takes bfloat16 on CUDA; use device=cuda")
    try:
        from tileops import OpNotAvailableError
        from tileops.sequence_modeling import MHCPostFwdOp
    except ImportError as error:
        raise Unsupported(f"TileOPs 0.1 cannot be imported ({error}); install Flopline's `tileops` extra") from None
    if not shutil.which("nvcc"):
        raise Unsupported("TileOPs compiles with nvcc; install the CUDA Toolkit and put its bin/ on the path")
    try:
        call = partial(MHCPostFwdOp(), x_layer_out, h_post, x_res)
        call()  # The first call compiles for this shape.
    except OpNotAvailableError as error:
        raise Unsupported(f"TileOPs has no kernel for this GPU or this shape ({error})") from None
    # This operator has nothing to tune, so `tune` changes nothing.
    return with_info(call, tuned=False)
