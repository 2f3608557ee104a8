"""What results and their parts add up to."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from kbench.records.comparison import Row
from kbench.records.schema import Accuracy, Job, Method, Result, Run, Telemetry, Total

# These fail the run under --strict.
CORRECTNESS_WARNINGS = frozenset(
    {"stale-cache", "output-dtype", "output-shape", "weak-op", "fails-tests"}
    | {"fails-stress", "imprecise", "aliases-input"}
)
# An impl with one of these is known to give wrong answers, so it is never marked as the fastest.
WRONG_ELSEWHERE = frozenset({"fails-tests", "fails-stress"})
# These are about the op, whichever impl's result holds them.
ABOUT_EVERY_CASE = frozenset({"derived-tolerance", "low-precision-reference"})
ABOUT_THE_OP = ABOUT_EVERY_CASE | {"weak-op", "not-audited"}
IMPL_WARNINGS = CORRECTNESS_WARNINGS - ABOUT_THE_OP
# With these a side of a live comparison does not stand for its revision.
SHARED_CODE = "shared-code"
NOT_LOADED = "not-loaded"

JobKey = tuple[str, str, Method | None, str]
Item = TypeVar("Item")
Key = TypeVar("Key")


def failed(result: Result) -> bool:
    return result.status not in ("pass", "skipped")


def has_finding(result: Result, codes: Container[str]) -> bool:
    return any(finding.code in codes for finding in result.findings)


def has_warning(result: Result) -> bool:
    return has_finding(result, CORRECTNESS_WARNINGS)


def is_right(result: Result) -> bool:
    return result.status == "pass" and not has_finding(result, WRONG_ELSEWHERE)


def run_exit_code(run: Run) -> int:
    if any(failed(result) or (run.settings.strict and has_warning(result)) for result in run.results):
        return 1
    return 0 if run.complete and any(result.status == "pass" for result in run.results) else 4


def is_red(row: Row) -> bool:
    """Whether the row makes a nightly run fail."""
    return row.fails or row.verdict in ("slower", "incomparable")


def job_key(record: Job | Result | Row | Total) -> JobKey:
    return record.op, record.impl, record.method, record.mode


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def narrowed(run: Run, ops: Iterable[str], impls: Iterable[str]) -> Run:
    ops, impls = set(ops), set(impls)
    results = [each for each in run.results if (not ops or each.op in ops) and (not impls or each.impl in impls)]
    return msgspec.structs.replace(run, results=results)


def worst_accuracy(parts: Sequence[Accuracy]) -> Accuracy:
    return Accuracy(
        sum(part.calls for part in parts),
        _known(max, (part.max_abs_error for part in parts)),
        _known(max, (part.max_rel_error for part in parts)),
        _known(max, (part.tolerance_used_pct for part in parts)),
    )


def merge_telemetry(readings: Iterable[Telemetry | None]) -> Telemetry | None:
    """The range of the SM clock, every throttle reason seen, and the worst of each other figure."""
    parts = [reading for reading in readings if reading is not None]
    if not parts:
        return None
    return Telemetry(
        sm_clock_min_mhz=_known(min, (part.sm_clock_min_mhz for part in parts)),
        sm_clock_max_mhz=_known(max, (part.sm_clock_max_mhz for part in parts)),
        memory_clock_mhz=_known(min, (part.memory_clock_mhz for part in parts)),
        temperature_c=_known(max, (part.temperature_c for part in parts)),
        power_w=_known(max, (part.power_w for part in parts)),
        throttle_reasons=_known(_union, (part.throttle_reasons for part in parts)),
        memory_used_bytes=_known(max, (part.memory_used_bytes for part in parts)),
        gpu_processes=_known(max, (part.gpu_processes for part in parts)),
    )


def _union(groups: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(sorted(set().union(*groups)))


def _known(combine: Callable[[list[Any]], Any], values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None]
    return combine(known) if known else None
