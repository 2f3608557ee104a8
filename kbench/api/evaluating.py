"""`kbench run` for a program's loop: candidates are given as text, and the workers stay warm."""

import contextlib
from collections.abc import Iterable

from kbench.api import arguments
from kbench.api.arguments import CaseSpec, Name
from kbench.api.callers_gpus import callers_gpus
from kbench.engine.config import DEFAULTS, MethodChoice, RunConfig, checked_device, for_screening
from kbench.errors import UserError
from kbench.problems.stress_kinds import DEFAULT_STRESS
from kbench.records.schema import FORWARD, MODES, Result, Settings
from kbench.selection.select import Query
from kbench.timing.methods import METHODS
from kbench.workflows.evaluator.run import Evaluate, open_evaluator


class Evaluator:
    """A context manager that checks and times candidates for one op, each in worker processes of its own."""

    def __init__(
        self,
        target: Name,
        *,
        cases: CaseSpec | Iterable[CaseSpec] = (),
        device: str = "auto",
        method: str = "held",
        mode: str = FORWARD,
        quick: bool = False,
        seed: int | None = None,
        timeout_s: float = DEFAULTS.timeout_s,
    ) -> None:
        written = arguments.text("target", target, "an op or a problem")
        config = RunConfig(
            query=Query([written], [], [arguments.case_spec(each) for each in arguments.several(cases)]),
            method=MethodChoice(
                (arguments.choice("method", method, *METHODS),), (arguments.choice("mode", mode, *MODES),)
            ),
            settings=Settings(timeout_s=arguments.amount("timeout_s", timeout_s, zero=False), stress=DEFAULT_STRESS),
            device=checked_device(str(device)),
        )
        self._config = for_screening(config) if arguments.choice("quick", quick, True, False) else config
        self._seed = None if seed is None else arguments.whole("seed", seed, 0, 2**53)
        self._stack = contextlib.ExitStack()
        self._evaluate: Evaluate | None = None

    def __enter__(self) -> "Evaluator":
        if self._evaluate:
            raise UserError("this Evaluator is open already")
        self._evaluate = self._stack.enter_context(open_evaluator(self._config, self._seed, arguments.notice))
        return self

    def __exit__(self, *exception: object) -> None:
        self._evaluate = None
        self._stack.close()

    def evaluate(self, source: str) -> list[Result]:
        """The results of the impl whose file has this text. A candidate that fails raises nothing: see `status`."""
        if not isinstance(source, str):
            raise arguments.refusal("source", source, "the text of an impl's file")
        if not self._evaluate:
            raise UserError("evaluate() works only inside `with kbench.Evaluator(...) as evaluator:`")
        return self._evaluate(source, callers_gpus())
