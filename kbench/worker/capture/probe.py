"""Call a new op's reference, to learn whether it runs, and whether it has a float64 form."""

import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from kbench.errors import UserError
from kbench.numerics import nested
from kbench.numerics.compare import as_real
from kbench.problems.autocast import autocast
from kbench.problems.errors import problem_code
from kbench.problems.formats import load_problem
from kbench.problems.interface import Draw, Problem
from kbench.problems.native.find import native_op
from kbench.records.capture import ReferenceProbe
from kbench.system.processes import signal_when_parent_dies
from kbench.system.project import use_pythonpath
from kbench.text import first_line

# As shares of the result's norm. Atomic additions differ by far less than the first from call to call, and a kernel
# that reads float64 as if it were its own dtype is off by more than the second.
_RANDOM, _FAR = 0.05, 0.5


def main() -> None:
    spool, *folders = map(Path, sys.argv[1:])
    use_pythonpath()
    for folder in folders:
        # A kernel may crash on float64, which must not cost the next op its answer.
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            signal_when_parent_dies(signal.SIGKILL, os.getppid())
            for probe in _steps(folder):
                (spool / f"{folder.name}.probe").write_bytes(msgspec.json.encode(probe))
        finally:
            os._exit(0)


def _steps(folder: Path) -> Iterator[ReferenceProbe]:
    """Before each step, what is true if the process does not survive it."""
    yield ReferenceProbe(fails="its process crashes")
    try:
        op = native_op(folder.name, folder.absolute() / "op.py")
        problem, case = load_problem(op.source()), op.benchmark[0]
        rng = torch.Generator("cuda" if torch.cuda.is_available() else "cpu").manual_seed(0)
        draw = Draw(problem.generate(case, rng), case, 0)
        first, second = _as_captured(problem, draw), _as_captured(problem, draw)
    except UserError as error:
        yield ReferenceProbe(fails=first_line(error))
        return
    if _gap(first, second) > _RANDOM:
        yield ReferenceProbe(is_random=True)
        return
    yield ReferenceProbe(no_float64="it crashes on float64 inputs")
    yield ReferenceProbe(no_float64=_float64_fault(problem, draw, first))


def _as_captured(problem: Problem, draw: Draw) -> list[Tensor]:
    data = nested.copied(draw.data)
    with problem_code(problem.source), autocast(problem.source, data):
        return nested.tensors(problem.modules[0].reference(*data))


def _float64_fault(problem: Problem, draw: Draw, captured: list[Tensor]) -> str | None:
    call = problem.reference_call(draw)
    assert call
    try:
        # The tolerance needs both.
        call.own()
        exact = nested.tensors(call.exact().returned)
        gap = _gap(captured, exact)
    except (UserError, RuntimeError) as error:
        return f"on float64 inputs it raises {first_line(error).split(': ', 1)[-1]}"
    if narrow := [each.dtype for each in exact if each.dtype in (torch.float16, torch.bfloat16)]:
        return f"it returns {narrow[0]} for float64 inputs too"
    return "it gives other results on float64 inputs" if gap > _FAR else None


def _gap(first: list[Tensor], second: list[Tensor]) -> float:
    if [each.shape for each in first] != [each.shape for each in second]:
        return 1
    gaps = [0.0]
    # Indices differ at every tie.
    for one, other in (pair for pair in zip(first, second, strict=True) if pair[0].is_floating_point()):
        one, other = as_real(one).double(), as_real(other).double()
        # A mask's huge values would hide all the rest.
        usual = one.abs() < 1e30
        difference = (one - other)[usual].nan_to_num(1e30, 1e30, 1e30)
        gaps.append(float(difference.norm() / one[usual].norm().clamp_min(1e-300)))
    return max(gaps)
