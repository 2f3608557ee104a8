"""The reader for each format of problem."""

from collections.abc import Callable

from kbench.protocol import OpSource
from kbench.worker.contract import Definition
from kbench.worker.definition import OwnOp
from kbench.worker.gpu_mode import BoardProblem
from kbench.worker.kernel_bench import ModelProblem

_READERS: dict[str, Callable[[OpSource], Definition]] = {
    "own": OwnOp,
    "gpumode": BoardProblem,
    "kernelbench": ModelProblem,
}


def load_definition(source: OpSource) -> Definition:
    return _READERS[source.kind](source)
