"""Makes Triton's interpreter stand in for a GPU. The process must have TRITON_INTERPRET=1 from its start.

The interpreter's own casts differ from a GPU's: it truncates to bfloat16, and where rounding to FP8 carries into the
exponent it gives a wrong value, such as 64 for 126.3. So torch's casts, which round to nearest even, replace them.
"""

import types

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

from flopline.families.fp8 import kernels as fp8

TYPES = {
    tl.float32: torch.float32,
    tl.float16: torch.float16,
    tl.bfloat16: torch.bfloat16,
    tl.float8e4nv: torch.float8_e4m3fn,
}


def convert(values, source, target, rounding_mode):
    given = torch.frombuffer(bytearray(values.tobytes()), dtype=TYPES[source])
    converted = given.float().to(TYPES[target]).view(torch.uint8).numpy()
    return converted.view(np.dtype(f"uint{target.primitive_bitwidth}")).reshape(values.shape)


def install(patch):
    patch.setattr(interpreter, "_convert_float", convert)
    patch.setattr(fp8, "_require_triton_fp8", lambda lhs: None)
    patch.setattr(torch.cuda, "get_device_name", lambda: "interpreter")
    patch.setattr(torch.cuda, "get_device_properties", lambda _: types.SimpleNamespace(multi_processor_count=132))
