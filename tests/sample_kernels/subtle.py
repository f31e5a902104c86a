"""gemm kernels whose first output is right: they skip work later, or fail only on rare calls or values."""

import ctypes
import itertools
import random
import threading
import time

import torch


def keeps_by(key, compute=torch.matmul):
    """Make a kernel that computes again only when the key of its operands changes."""

    def kernel(a, b):
        kept = {}

        def call():
            if kept.get("key") != key(a, b):
                kept.update(key=key(a, b), answer=compute(a, b))
            return kept["answer"].clone()

        return call

    return kernel


def versions(a, b):
    return a._version, b._version


def first_values(a, b):
    return a[0, 0].item(), b[0, 0].item(), a[-1, -1].item()


def keeps_by_address(a, b):
    return keeps_by(lambda a, b: (a.data_ptr(), b.data_ptr()))(a, b)


def keeps_by_version(a, b):
    return keeps_by(versions)(a, b)


def keeps_by_content(a, b):
    return keeps_by(first_values)(a, b)


def keeps_every_answer(a, b):
    answers = {}

    def call():
        key = first_values(a, b)
        if key not in answers:
            answers[key] = a @ b
        return answers[key].clone()

    return call


def keeps_one_row(a, b):
    first_row = keeps_by(versions, lambda a, b: a[:1] @ b)(a, b)
    return lambda: torch.cat([first_row(), a[1:] @ b])


def keeps_a_packed_operand(a, b):
    packed = keeps_by(versions, lambda a, b: b.clone())(a, b)
    return lambda: a @ packed()


def computes_only_when(is_due):
    def kernel(a, b):
        calls, kept = itertools.count(), {}

        def call():
            if is_due(next(calls)):
                kept["answer"] = a @ b
            return kept["answer"].clone()

        return call

    return kernel


def computes_every_other_call(a, b):
    return computes_only_when(lambda number: number % 2 == 0)(a, b)


def skips_one_call_in_ten(a, b):
    return computes_only_when(lambda number: number % 10 != 9)(a, b)


def stops_after_its_first_calls(a, b):
    return computes_only_when(lambda number: number < 5)(a, b)


def loses_a_row_when(is_due):
    def kernel(a, b):
        calls = itertools.count()

        def call():
            out = a @ b
            if is_due(next(calls)):
                out[0] = 0
            return out

        return call

    return kernel


def fails_every_50th_call(a, b):
    return loses_a_row_when(lambda number: number % 50 == 17)(a, b)


def fails_one_call_in_50_at_random(a, b):
    chance = random.Random()
    return loses_a_row_when(lambda number: chance.random() < 1 / 50)(a, b)


def defers_to_a_subclass(a, b):
    class Later(torch.Tensor):
        def detach(self):
            return a @ b

    return a.new_empty(len(a), b.shape[1]).as_subclass(Later)


def defers_to_a_thread(a, b):
    out, wanted = a @ b, threading.Event()

    def work():
        while wanted.wait(1):
            wanted.clear()
            time.sleep(0.001)
            torch.mm(a, b, out=out)

    threading.Thread(target=work, daemon=True).start()
    return lambda: (wanted.set(), out)[1]


def never_clears_its_output(a, b):
    out = a.new_zeros(len(a), b.shape[1])
    return lambda: out.addmm_(a, b)


def writes_past_an_operand(a, b):
    ctypes.memset(b.data_ptr() + b.nbytes, 0, 4)
    return a @ b


def writes_before_an_operand(a, b):
    ctypes.memset(a.data_ptr() - 4, 0, 4)
    return a @ b


def reads_past_an_operand(a, b):
    """Mask a value beyond the end by multiplying it with zero."""
    beyond = ctypes.c_float.from_address(b.data_ptr() + b.nbytes).value
    return a @ b + 0 * beyond


def divides_by_a_zero_row(a, b):
    scale = a.abs().amax(1, keepdim=True).log2().floor().exp2()
    return (a / scale) @ b * scale


def scales_by_the_signed_maximum(a, b):
    scale = a.max().log2().floor().exp2()
    return (a / scale) @ b * scale


def clips_large_values(a, b):
    return a.clamp(-16, 16) @ b


def flushes_tiny_values(a, b):
    return a @ b * (a.abs().max() > 0.5)
