"""Helpers for the tests that measure in their own process."""

import torch
from stub_card import arithmetic
from support import cases_of, measure_here, problem_of

from flopline.api.request import Request
from flopline.engine.job import Candidate, Entry, Job
from flopline.engine.protocol import Protocol
from flopline.engine.session.build_result import build_result
from flopline.engine.workspace import Workspace
from flopline.operations.code import Code
from flopline.operations.family import Kernel

CASE = cases_of("gemm", cases="8x8x8")[0]
PRODUCT_SECONDS = arithmetic.SMALLEST_SECONDS


def timed(device, kernel, cold=False, problem=None, **protocol):
    device.configure("float32")
    problem = problem or problem_of("gemm", CASE, "cuda")
    protocol = Protocol(**{"edge_values": False, **protocol})
    return measure_here(kernel, problem, device, protocol, cold=cold, checked_earlier=10**6, form="mm")


def operation_problem(operation, **settings):
    request = Request(operation, in_process=True)
    task = request.task(request.config(None, [{}], {"device": "cuda", **settings}))
    return task.job.problem.load()(task.cases[0], torch.device("cuda:0"))


def as_result(device, *rounds):
    job = Job(family="gemm", problem=Code(), hardware=device.hardware, threads=1, protocol=Protocol(launch="auto"))
    return build_result(Entry(Candidate(job, Kernel("kernel", Code(), ""), Workspace()), CASE), rounds)


def let_products_take(monkeypatch, seconds):
    usual = arithmetic.seconds_of

    def seconds_of(operator, *others):
        return seconds if operator.overloadpacket in arithmetic.PRODUCTS else usual(operator, *others)

    monkeypatch.setattr(arithmetic, "seconds_of", seconds_of)
