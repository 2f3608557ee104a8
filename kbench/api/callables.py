"""Check and time callables in the caller's own process."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from kbench.api import arguments
from kbench.problems.stress_kinds import STRESS_LEVELS
from kbench.records.schema import MODES, Run
from kbench.report.terminal import run_text
from kbench.timing.methods import METHODS
from kbench.workflows.callables.bench import bench_callables
from kbench.workflows.callables.check import check_callable

_INPUTS = "a function that returns the arguments, such as `lambda: (torch.randn(8, 64),)`"


class _Table(Run):
    def __repr__(self) -> str:
        return run_text(self, 100)


def check(
    fn: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Callable[[], Any],
    *,
    stress: Literal["off", "values", "all"] = "values",
    mode: Literal["fwd", "bwd", "fwd_bwd"] = "fwd",
) -> None:
    """Raise AssertionError unless `fn` gives what `reference` gives in float64, within a tolerance derived from it.

    `inputs` returns the arguments of both: a tensor, a tuple, or a dict of keyword arguments. It is called many times,
    and should draw new values each time. What `fn` raises on them reaches the caller.
    """
    __tracebackhide__ = True
    functions = _callable("fn", fn), _callable("reference", reference), _callable("inputs", inputs, _INPUTS)
    choices = arguments.choice("stress", str(stress), *STRESS_LEVELS), arguments.choice("mode", str(mode), *MODES)
    if message := check_callable(*functions, *choices, arguments.notice):
        raise AssertionError(message)


def bench(
    fns: Mapping[str, Callable[..., Any]],
    inputs: Callable[[], Any],
    *,
    reference: Callable[..., Any] | None = None,
    method: str = "held",
    mode: Literal["fwd", "bwd", "fwd_bwd"] = "fwd",
) -> Run:
    """Check each of `fns` as `check` does, and time those that pass by turns. The run prints as a table.

    Speed-ups are over the first. Without a `reference` no result is checked.
    """
    if not isinstance(fns, Mapping) or not fns:
        raise arguments.refusal("fns", fns, 'a dict of callables by their names, such as {"mine": fn}')
    functions = {arguments.text("a key of fns", name, "a name"): _callable(f"fns[{name!r}]", fns[name]) for name in fns}
    run = bench_callables(
        functions,
        _callable("inputs", inputs, _INPUTS),
        None if reference is None else _callable("reference", reference),
        arguments.choice("method", method, *METHODS),
        arguments.choice("mode", str(mode), *MODES),
        arguments.notice,
    )
    return _Table(**msgspec.structs.asdict(run))


def _callable(parameter: str, given: object, wanted: str = "a function or a module") -> Callable[..., Any]:
    if not callable(given):
        raise arguments.refusal(parameter, given, wanted)
    return given
