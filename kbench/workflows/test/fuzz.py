"""Draw cases where kernels tend to break, and shrink one that fails."""

import contextlib
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from kbench.errors import UserError
from kbench.problems.cases import Param, list_text, make_case, upper_bound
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
            elif param.takes_list:
                # A list may be a shape, so it gets no length beyond those that the op's own cases have.
                lengths = [len(_numbers(each[name])) for each in (*op.test, *op.cpu, *op.benchmark)]
                length = rng.randint(min(lengths), max(lengths))
                case[name] = list_text([_value(rng, op, name, case) for _ in range(length)])
            else:
                case[name] = _value(rng, op, name, case)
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


def _numbers(value: int | float | str) -> list[int | float]:
    found: list[int | float] = json.loads(value) if isinstance(value, str) else [value]
    return found


def _value(rng: random.Random, op: Op, name: str, earlier: Case) -> int | float | str:
    param = op.params[name]
    if not (param.choices or param.takes_words):
        return _draw(rng, param, min(upper_bound(param, earlier), _fuzz_limit(op, name)))
    listed = [each[name] for each in (*op.test, *op.cpu, *op.benchmark)]
    fitting = [each for each in param.choices if param.takes_words or float(each) <= upper_bound(param, earlier)]
    return rng.choice(fitting or (param.choices if param.takes_list else listed))


def _fuzz_limit(op: Op, name: str) -> float:
    """Without a stated limit, stay within what the op's own cases use."""
    param = op.params[name]
    if param.fuzz_max is not None:
        return param.fuzz_max
    if isinstance(param.max, int | float):
        return param.max
    return max(param.min, *(max(_numbers(case[name])) for case in [*op.test, *(op.cpu or op.benchmark)]))


def _draw(rng: random.Random, param: Param, largest: float) -> int | float:
    if not param.is_whole:
        return round(rng.uniform(param.min, largest), 6)
    unit = param.multiple_of
    low = -(-math.ceil(param.min) // unit)
    return unit * _whole(rng, low, max(low, int(largest) // unit))


def _whole(rng: random.Random, low: int, high: int) -> int:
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
    param = params[name]
    if param.takes_words:
        return
    present = _numbers(case[name])
    for candidate in _below(param, max(present)):
        smaller = {**case, name: _at_most(param, case[name], candidate)}
        for other, bounded in params.items():
            if isinstance(bounded.max, str):
                bound = max(_numbers(smaller[bounded.max]))
                bound -= bound % bounded.multiple_of if bounded.is_whole else 0
                smaller[other] = _at_most(bounded, smaller[other], bound)
        with contextlib.suppress(UserError):
            yield make_case(params, smaller)


def _below(param: Param, value: int | float) -> list[int | float]:
    values: set[int | float] = {each for each in param.choices if not isinstance(each, str)} or {param.min}
    if isinstance(value, int) and not param.choices:
        units = value // param.multiple_of
        # Faults begin just past a tile's size, or at it.
        counts = {2**power + extra for power in range(units.bit_length()) for extra in (0, 1)}
        values |= {count * param.multiple_of for count in (*counts, units // 2, units * 3 // 4, units - 1)}
    return sorted(each for each in values if param.min <= each < value)


def _at_most(param: Param, value: int | float | str, bound: int | float) -> int | float | str:
    if param.takes_words:
        return value
    clipped = [min(each, bound) for each in _numbers(value)]
    return list_text(clipped) if param.takes_list else clipped[0]
