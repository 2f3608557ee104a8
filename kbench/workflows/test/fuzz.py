"""Draw cases where kernels tend to break, and shrink one that fails."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from kbench.errors import UserError
from kbench.problems.cases import Param, make_case, upper_bound
from kbench.problems.op import Op
from kbench.records.labels import case_text
from kbench.records.schema import Case, Result

_SHRINK_ATTEMPTS = 60


def draw_cases(op: Op, count: int, seed: int, picked: Sequence[Case] = ()) -> list[Case]:
    """A parameter that takes words keeps to those of the picked cases."""
    rng = random.Random(f"{seed} {op.name}")
    drawn: dict[str, Case] = {}
    # A small range can run out of new cases.
    for _ in range(20 * count):
        case: Case = {}
        for name, param in op.params.items():
            if param.takes_words and picked:
                case[name] = rng.choice(picked)[name]
            elif param.choices or param.takes_words:
                listed = [each[name] for each in (*op.test, *op.cpu, *op.benchmark)]
                fitting = [
                    each for each in param.choices if param.takes_words or float(each) <= upper_bound(param, case)
                ]
                case[name] = rng.choice(fitting or listed)
            else:
                case[name] = _draw(rng, param, min(upper_bound(param, case), _fuzz_limit(op, name)))
        drawn[case_text(case)] = case
        if len(drawn) == count:
            break
    return list(drawn.values())


def shrink(params: Mapping[str, Param], failure: Result, attempt: Callable[[Case], Result]) -> Result:
    """The smallest case found that fails with the same status."""
    tried = {case_text(failure.case)}
    shrinking = True
    while shrinking:
        shrinking = False
        for name in params:
            for case in _smaller(params, failure.case, name):
                if len(tried) > _SHRINK_ATTEMPTS:
                    return failure
                if case_text(case) in tried:
                    continue
                tried.add(case_text(case))
                result = attempt(case)
                if result.status == failure.status:
                    failure, shrinking = result, True
                    break
    return failure


def _fuzz_limit(op: Op, name: str) -> float:
    """Without a stated limit, stay within what the op's own cases use."""
    param = op.params[name]
    if param.fuzz_max is not None:
        return param.fuzz_max
    if isinstance(param.max, int | float):
        return param.max
    return max(param.min, *(float(case[name]) for case in [*op.test, *(op.cpu or op.benchmark)]))


def _draw(rng: random.Random, param: Param, largest: float) -> int | float:
    if not isinstance(param.default, int):
        return round(rng.uniform(param.min, largest), 6)
    low, high = math.ceil(param.min), max(math.ceil(param.min), int(largest))
    kind = rng.random()
    if kind < 0.1:
        return rng.choice([low, high])
    if kind < 0.7:
        value = 2 ** rng.randint(max(low, 1).bit_length() - 1, max(high, 1).bit_length() - 1)
        value += rng.choice([-1, -1, 0, 1, 1, 2, 3])
    else:
        value = low - 1 + round(math.exp(rng.uniform(0, math.log(high - low + 1))))
    return min(max(value, low), high)


def _smaller(params: Mapping[str, Param], case: Case, name: str) -> Iterator[Case]:
    """Smallest first, since a case that passes is cheap to try and one that fails costs a new process."""
    value, least = case[name], params[name].min
    if isinstance(value, str):
        return
    values: set[int | float] = {each for each in params[name].choices if not isinstance(each, str)} or {least}
    if isinstance(value, int) and not params[name].choices:
        # Faults begin just past a tile's size, or at it.
        values |= {2**power + extra for power in range(value.bit_length()) for extra in (0, 1)}
        values |= {value // 2, value * 3 // 4, value - 1}
    for candidate in sorted(each for each in values if least <= each < float(value)):
        smaller = {**case, name: candidate}
        for other, param in params.items():
            if isinstance(param.max, str):
                smaller[other] = min(smaller[other], smaller[param.max], key=float)
        with contextlib.suppress(UserError):
            yield make_case(params, smaller)
