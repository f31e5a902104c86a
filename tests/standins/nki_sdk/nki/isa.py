import os
from enum import Enum

import numpy as np

from nki import language as nl

matmul_perf_mode = Enum("matmul_perf_mode", ["none", "double_row"])


def _read(tile):
    assert tile.buffer in (nl.sbuf, nl.psum), "an engine cannot read HBM"
    return tile.data.astype(np.float32)


def _count(engine, tile):
    nl.work[engine, nl.launch.get("core")] += tile.data.size


def _write(dst, values):
    assert dst.buffer in (nl.sbuf, nl.psum), "an engine cannot write HBM"
    assert dst.shape == values.shape, f"{values.shape} does not fit {dst.shape}"
    dst.data[...] = values.astype(dst.dtype)


def _scalar(operand, data):
    if isinstance(operand, float):
        return np.float32(operand)
    assert operand.dtype == nl.float32 and operand.shape == (data.shape[0], 1)
    return _read(operand)


def dma_copy(dst, src):
    assert nl.psum not in (dst.buffer, src.buffer) and dst.shape == src.shape and dst.dtype == src.dtype
    dst.data[...] = src.data


def tensor_copy(dst, src):
    _write(dst, _read(src))


def memset(dst, value):
    _write(dst, np.full(dst.shape, value, np.float32))


def reciprocal(dst, data):
    _write(dst, 1 / _read(data))


def tensor_reduce(dst, op, data, axis, negate=False, keepdims=False):
    assert 0 not in axis and axis[-1] == len(data.shape) - 1, "only the last free axes can be reduced"
    _count("vector", data)
    _write(dst, (-1 if negate else 1) * op.reduce(_read(data), axis, keepdims=True))


def tensor_tensor(dst, data1, data2, op):
    assert data1.shape == data2.shape and (data1.buffer, data2.buffer) != (nl.psum, nl.psum)
    _write(dst, op(_read(data1), _read(data2)))


def tensor_scalar(dst, data, op0, operand0, reverse0=False, op1=None, operand1=None):
    assert not reverse0
    _count("vector", data)
    values = op0(_read(data), _scalar(operand0, data))
    _write(dst, op1(values, _scalar(operand1, data)) if op1 else values)


def tensor_scalar_reduce(dst, data, op0, operand0, reduce_op, reduce_res=None):
    assert op0 is nl.abs and not operand0, "a unary operator takes no operand"
    assert reduce_res.shape == (data.shape[0], 1)
    _count("vector", data)
    _write(dst, op0(_read(data)))
    _write(reduce_res, reduce_op.reduce(_read(dst), 1, keepdims=True))


def activation(dst, op, data, bias=None, scale=1.0):
    assert op is nl.copy and bias is None
    _write(dst, op(_read(data) * _scalar(scale, data)))


def scalar_tensor_tensor(dst, data, op0, operand0, op1, operand1):
    assert data.shape == operand1.shape and (data.buffer, operand1.buffer) != (nl.psum, nl.psum)
    _write(dst, op1(op0(_read(data), _scalar(operand0, data)), _read(operand1)))


def nc_transpose(dst, data):
    assert (data.buffer, dst.buffer) == (nl.sbuf, nl.psum) and dst.dtype == data.dtype and max(data.shape) <= 128
    _write(dst, _read(data).T)


def nc_matmul(dst, stationary, moving, accumulate=None, perf_mode=matmul_perf_mode.none):
    assert (dst.buffer, stationary.buffer, moving.buffer) == (nl.psum, nl.sbuf, nl.sbuf) and dst.dtype == nl.float32
    assert stationary.shape[:-1] == moving.shape[:-1] and stationary.shape[-1] <= 128 and moving.shape[-1] <= 512
    if perf_mode == matmul_perf_mode.double_row:
        assert os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"] in ("trn2", "trn3")
        assert stationary.dtype == moving.dtype == nl.float8_e4m3 and stationary.shape[1:-1] == (2,)
    else:
        assert len(stationary.shape) == 2
    assert accumulate is not None and (dst.written_by_matmul or not accumulate), "the first write must overwrite"
    _count("tensor", moving)
    left, right = (_read(x).reshape(-1, x.shape[-1]) for x in (stationary, moving))
    _write(dst, left.T @ right + (dst.data if accumulate else 0))
    dst.written_by_matmul = True
