"""A run's tables as cells and text, ready for the terminal or for Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kbench.records.labels import case_label, commit_text, run_label
from kbench.records.results import WRONG_ELSEWHERE, failed, group_by, has_finding, has_warning, is_right
from kbench.records.schema import BARELY_PCT, BENCH, FORWARD, Method, Result, Run
from kbench.report.notes import Note, notes
from kbench.report.scores import problem_set_text, score_text
from kbench.stats.ordering import clearly_faster
from kbench.text import counted
from kbench.timing.methods import method_name, method_text, noise_of, ranked_time, statistic, variant_text, with_variant
from kbench.units import error_text, figure, percent_text, size_text, time_text

_STATUS_ORDER = ("pass", "wrong", "invalid", "error", "crash", "timeout", "oom", "skipped")


@dataclass(frozen=True)
class TableRow:
    case: str
    fastest: bool
    cells: list[str]


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[TableRow]
    legend: str
    notes: list[Note]


def tables(run: Run) -> list[Table]:
    """Each mode has tables of its own. Several methods stand side by side, each in its own columns."""
    found = []
    for mode, results in group_by(run.results, lambda result: result.mode).items():
        by_op = {op: _op_table(run, op, own) for op, own in group_by(results, lambda result: result.op).items()}
        found += [table for op, table in by_op.items() if op not in run.problem_set]
        if in_set := {op: table for op, table in by_op.items() if op in run.problem_set}:
            found.append(_set_table(run, mode, in_set))
    return found


def run_summary(run: Run) -> str:
    counts = [(sum(result.status == status for result in run.results), status) for status in _STATUS_ORDER]
    text = ", ".join(f"{count:,} {status}" for count, status in counts if count) or "No results"
    if warned := sum(map(has_warning, run.results)):
        text += f"; {warned:,} with a correctness warning" + (" (fails --strict)" if run.settings.strict else "")
    if run.complete and not any(result.status == "pass" or failed(result) for result in run.results):
        text += ": nothing was measured"
    return f"{text}. Seed {run.settings.seed}." + ("" if run.complete else " The run is incomplete.")


def provenance(run: Run) -> str:
    environment = run.environment
    versions = [(name, getattr(environment, name.lower())) for name in ("driver", "CUDA", "torch", "Triton")]
    parts = [f"{name} {version}" for name, version in versions if version]
    if commit := commit_text(environment):
        parts.append(f"commit {commit}")
    return f"Run {run_label(run)}{': ' if parts else ''}{', '.join(parts)}."


def roofline_text(result: Result) -> str:
    """An algorithm that does less arithmetic than the op declares has a roofline of its own, which is not known."""
    roof = result.limit
    return f"{percent_text(roof.share_pct)} {roof.name}" if roof and not roof.less_arithmetic else "-"


def _set_table(run: Run, mode: str, problems: dict[str, Table]) -> Table:
    """The cases of all the problems in one table."""
    widest_op, widest = max(problems.items(), key=lambda item: len(item[1].header))
    rows, remarks = [], []
    for op, table in problems.items():
        for row in table.rows:
            cells = dict(zip(_columns(table), row.cells, strict=True))
            rows.append(
                TableRow(
                    f"{op} {row.case}".strip(), row.fastest, [cells.get(column, "-") for column in _columns(widest)]
                )
            )
        remarks += [
            note if note.title.startswith(op) else replace(note, title=f"{op} {note.title}") for note in table.notes
        ]
    base = run.baselines.get(widest_op, "Model")
    tallies = [tally for tally in run.tallies if tally.mode == mode]
    remarks += [Note(with_variant(each.impl, each.method, FORWARD), problem_set_text(each, base)) for each in tallies]
    title = counted(len(problems), "problem") + widest.title.removeprefix(widest_op)
    return Table(title, widest.header, rows, widest.legend, remarks)


def _columns(table: Table) -> list[str]:
    """Each method's column has a speedup column after it."""
    return [name + table.header[index - 1] * (name == "speedup") for index, name in enumerate(table.header)]


def fastest(results: Sequence[Result]) -> Result | None:
    """Of one case, by one method."""
    rivals = [each for each in results if ranked_time(each) and not has_finding(each, WRONG_ELSEWHERE)]
    return min(rivals, key=lambda result: ranked_time(result) or 0, default=None)


def _clear_winner(run: Run, results: Sequence[Result]) -> Result | None:
    """In one process, which may favour any of them by a little."""
    best = fastest(results)
    second = fastest([each for each in results if each is not best])
    if not (best and second):
        return None
    return best if clearly_faster(best, second, noise_of(run.environment, best.method), BARELY_PCT / 100) else None


def speedups(results: Sequence[Result], baseline: str) -> list[float | None]:
    """Of one case, by one method."""
    base_us = next((ranked_time(each) for each in results if each.impl == baseline), None)
    return [base_us / time_us if base_us and time_us else None for time_us in map(ranked_time, results)]


def _op_table(run: Run, op: str, results: list[Result]) -> Table:
    by_method = group_by(results, lambda result: result.method and result.method.name)
    table = case_table(run, op, results) if len(by_method) == 1 else _methods_table(run, op, results)
    scores = [score for score in run.scores if (score.op, score.mode) == (op, results[0].mode)]
    titles = (with_variant(score.impl, score.method if len(by_method) > 1 else None, FORWARD) for score in scores)
    remarks = [Note(f"{title}: score", score_text(score, run)) for title, score in zip(titles, scores, strict=True)]
    return replace(table, notes=[*notes(results, run.kind != "test"), *remarks])


def _by_case(run: Run, results: Sequence[Result]) -> dict[str, list[Result]]:
    tests_first = sorted(results, key=lambda result: result.role != "test")
    return group_by(tests_first, lambda result: case_label(result.case, "" if run.kind == "test" else result.role))


def table_title(run: Run, op: str, setting: str) -> str:
    return f"{op} on {run.environment.device or 'an unknown device'}" + f" ({setting})" * bool(setting)


def _methods_table(run: Run, op: str, results: list[Result]) -> Table:
    """An impl's status is its worst. Where it has no time by a method, the cell has that method's status."""
    baseline, names = run.baselines.get(op, "torch"), list(dict.fromkeys(method_name(each.method) for each in results))
    rows = []
    for label, group in _by_case(run, results).items():
        by_method = group_by(group, lambda result: method_name(result.method))
        columns = [_method_cells(by_method.get(name, []), baseline) for name in names]
        for impl, own in group_by(group, lambda result: result.impl).items():
            worst = min(own, key=lambda result: (not failed(result), result.status != "pass"))
            figures = [cell for cells in columns for cell in cells.get(impl, ["-", "-"])]
            rows.append(TableRow(label, False, [impl, worst.status, *figures]))
    header = ["impl", "status", *(column for name in names for column in (name, "speedup"))]
    header, rows = without_empty_columns(header, rows)
    legend = [
        ("* fastest by that method", any(cell.startswith("* ") for row in rows for cell in row.cells[2:])),
        (f"speedup over {baseline} by the same method", len(header) > 2 + len(names)),
    ]
    method = results[0].method or Method()
    setting = method_text(Method(cache=method.cache, constant=method.constant), results[0].mode)
    return Table(table_title(run, op, setting), header, rows, "; ".join(text for text, wanted in legend if wanted), [])


def _method_cells(rivals: Sequence[Result], baseline: str) -> dict[str, list[str]]:
    """Each impl's time and speedup."""
    best, cells = fastest(rivals), {}
    for result, times in zip(rivals, speedups(rivals, baseline), strict=True):
        time_us = ranked_time(result)
        outcome = "* " * (result is best) + time_text(time_us) if time_us else result.status
        cells[result.impl] = [outcome, speedup_text(times)]
    return cells


def speedup_text(times: float | None) -> str:
    return f"{figure(times)}x" if times else "-"


def without_empty_columns(header: list[str], rows: list[TableRow]) -> tuple[list[str], list[TableRow]]:
    kept = [index for index in range(len(header)) if index < 2 or any(row.cells[index] != "-" for row in rows)]
    return [header[index] for index in kept], [replace(row, cells=[row.cells[index] for index in kept]) for row in rows]


def case_table(run: Run, op: str, results: list[Result]) -> Table:
    method = next((result.method for result in results if result.method), Method())
    timed, mode = run.kind != "test", results[0].mode
    baseline = run.baselines.get(op, "torch")
    in_flops = any(result.work_flops for result in results)
    header = ["impl", "status", statistic(method), "spread", "speedup", "TFLOP/s" if in_flops else "GB/s"]
    header += ["roofline", "max err", "memory"] if timed else ["max err", "of tolerance", "calls"]
    rows = []
    for label, group in _by_case(run, results).items():
        best = fastest(group) if run.kind != BENCH else _clear_winner(run, group)
        for each, times in zip(group, speedups(group, baseline), strict=True):
            rows.append(TableRow(label, each is best, _cells(each, times, timed=timed)))
    header, rows = without_empty_columns(header, rows)
    rivals = sum(bool(each.time_us) and is_right(each) for each in results)
    legend = [
        ("* fastest", any(row.fastest for row in rows)),
        ("the fastest are too close to tell apart in one process", rivals > 1 and not any(row.fastest for row in rows)),
        ("nothing was checked, for lack of a reference", run.kind == BENCH and run.settings.stress == "off"),
        (f"speedup over {baseline}", "speedup" in header),
        ("TFLOP/s counts the op's nominal work", "TFLOP/s" in header),
        ("one in brackets does less arithmetic than that", any(r.limit and r.limit.less_arithmetic for r in results)),
        ("roofline is the share reached of what this GPU does at best with that much work", "roofline" in header),
        ("max err is relative to the reference's rms", "max err" in header),
        ("of tolerance is the share of the allowed error that was used", "of tolerance" in header),
    ]
    title = table_title(run, op, method_text(method, mode) if timed else variant_text(method, mode))
    return Table(title, header, rows, "; ".join(text for text, wanted in legend if wanted), [])


def _cells(result: Result, times: float | None, *, timed: bool) -> list[str]:
    accuracy, time_us, rate = result.accuracy, ranked_time(result), "-"
    if time_us and (result.work_flops or result.work_bytes):
        rate = figure(
            result.work_flops / time_us / 1e6 if result.work_flops else (result.work_bytes or 0) / time_us / 1e3
        )
    cells = [
        result.impl,
        result.status,
        time_text(time_us),
        "-" if result.spread_pct is None else f"{result.spread_pct:.1f}%",
        speedup_text(times),
        f"({rate})" if result.limit and result.limit.less_arithmetic else rate,
    ]
    error = error_text(accuracy.max_rel_error if accuracy else None)
    if timed:
        return [*cells, roofline_text(result), error, size_text(result.peak_memory_bytes)]
    used = accuracy.tolerance_used_pct if accuracy else None
    calls = str(accuracy.calls) if accuracy and result.status == "pass" else "-"
    return [*cells, error, "-" if used is None else f"{figure(used)}%" if used < 1e4 else ">9999%", calls]
