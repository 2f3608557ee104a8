"""The reader for each format of problem."""

from collections.abc import Callable

from kbench.problems.gpumode.load import BoardProblem
from kbench.problems.interface import Definition
from kbench.problems.kernelbench.load import ModelProblem
from kbench.problems.native.load import OwnOp
from kbench.worker.protocol import OpSource

_READERS: dict[str, Callable[[OpSource], Definition]] = {
    "own": OwnOp,
    "gpumode": BoardProblem,
    "kernelbench": ModelProblem,
}


def load_definition(source: OpSource) -> Definition:
    return _READERS[source.kind](source)
