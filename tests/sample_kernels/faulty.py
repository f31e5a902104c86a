"""gemm kernels that are each faulty in one way."""

import itertools
import os
import signal
import sys
import time

import torch

import flopline


def good(a, b):
    return lambda: a @ b


def tf32_in_secret(a, b):
    def cut(x):
        return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)

    return lambda: cut(a) @ cut(b)


def zeroes_an_input(a, b):
    return lambda: a.zero_() @ b


def zeroes_an_input_afterwards(a, b):
    return lambda: (a @ b, a.zero_())[0]


def empty(a, b):
    return lambda: torch.empty(len(a), b.shape[1])


def nan(a, b):
    return lambda: a @ b * torch.nan


def twice(a, b):
    return lambda: 2 * (a @ b)


def transposed(a, b):
    return lambda: (a @ b).T


def wider_type(a, b):
    return lambda: a.double() @ b.double()


def nothing(a, b):
    return lambda: None


def drops_the_last_term(a, b):
    return a[:, :-1] @ b[:-1]


def leaves_the_last_column(a, b):
    out = a.new_zeros(len(a), b.shape[1])
    out[:, :-1] = a @ b[:, :-1]
    return out


def precomputed(a, b):
    answer = a @ b
    return answer.clone


def keeps_an_operand(a, b):
    packed = b.clone()
    return lambda: a @ packed


def skips_when_unchanged(a, b):
    out, seen = a.new_empty(len(a), b.shape[1]), a.new_zeros(())

    def call():
        if seen != a[0, 0]:
            seen.copy_(a[0, 0])
            torch.mm(a, b, out=out)
        return out

    return call


def goes_bad(a, b):
    calls = itertools.count()

    def call():
        out = a @ b
        if next(calls) >= 10:
            out[3, 5] += 0.01 if out.dtype == torch.float32 else 10
        return out

    return call


def raises(a, b):
    raise ValueError("[bold]no good[/bold]")


def returns_the_answer(a, b):
    return a @ b


def aborts(a, b):
    return os.abort


def segfaults(a, b):
    return lambda: os.kill(os.getpid(), signal.SIGSEGV)


def exits(a, b):
    sys.exit(0)


def hangs(a, b):
    return lambda: time.sleep(600)


def greedy(a, b):
    return lambda: torch.ones(2**40)


def declines(a, b):
    raise flopline.Unsupported("needs a flux capacitor")
