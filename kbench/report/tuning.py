"""A run of `kbench tune` as a ranking of each case's configurations."""

from collections.abc import Sequence

from kbench.records.labels import case_text, config_text
from kbench.records.results import WRONG_ELSEWHERE, failed, group_by, is_right, job_key
from kbench.records.schema import Method, Result, Run
from kbench.report.notes import Note, notes
from kbench.report.tables import Table, TableRow, table_title
from kbench.stats.ordering import clearly_faster
from kbench.text import counted, first_line
from kbench.timing.methods import method_text, noise_of, ranked_time, statistic
from kbench.units import figure, time_text


def tuning_tables(run: Run) -> list[Table]:
    groups = group_by(run.results, lambda result: (job_key(result), case_text(result.case)))
    return [_table(run, results) for results in groups.values()]


def _table(run: Run, results: Sequence[Result]) -> Table:
    first, method = results[0], results[0].method or Method()
    ranked = sorted(filter(is_right, results), key=lambda each: (-len(each.processes), ranked_time(each) or 0))
    dropped = [each for each in results if not is_right(each)]
    winner = next((each for each in ranked if each.tuned), None)
    by_tie = group_by(ranked, lambda each: bool(winner and _is_tied(run, each, winner)))
    ties = by_tie.get(True, [])
    ranked = [*ties, *by_tie.get(False, [])]
    configs = [each.config or {} for each in results]
    keys = dict.fromkeys(key for config in configs for key in config)
    varied = [key for key in keys if any(config.get(key) != configs[0].get(key) for config in configs)]
    best_us = ranked_time(ranked[0]) if ranked else None

    def row(rank: str, result: Result) -> TableRow:
        time_us = ranked_time(result) if is_right(result) else None
        cells = [
            rank if time_us else "-",
            _outcome(result),
            *(str((result.config or {}).get(key, "-")) for key in varied),
        ]
        cells += [time_text(time_us), f"{figure(time_us / best_us)}x" if time_us and best_us else "-"]
        return TableRow(case_text(result.case), result is winner, [*cells, str(len(result.samples_us) or "-")])

    rows = [row("1" if place <= len(ties) else str(place), each) for place, each in enumerate([*ranked, *dropped], 1)]
    legend = [
        ("* chosen", winner),
        ("those of rank 1 are tied", ties[1:]),
        ("confirmed is by new processes, and raced by a few samples in one", any(each.processes for each in ranked)),
    ]
    remarks = [*_why_dropped(dropped), *(notes([winner], True, one_case=True) if winner else [])]
    title = table_title(run, f"{first.op} {first.impl}", method_text(method, first.mode))
    header = ["rank", "status", *varied, statistic(method), "to best", "samples"]
    return Table(title, header, rows, "; ".join(text for text, wanted in legend if wanted), remarks)


def _is_tied(run: Run, result: Result, winner: Result) -> bool:
    confirmed = len(result.processes) > 1
    return confirmed and not clearly_faster(winner, result, noise_of(run.environment, winner.method), 0)


def _outcome(result: Result) -> str:
    if not is_right(result):
        return next((each.code for each in result.findings if each.code in WRONG_ELSEWHERE), result.status)
    return ("pass", "raced", "confirmed")[min(len(result.processes), 2)]


def _why_dropped(dropped: Sequence[Result]) -> list[Note]:
    def cause(result: Result) -> tuple[str, str]:
        stress = next((each.message for each in result.findings if each.code in WRONG_ELSEWHERE), "")
        message = result.message or stress
        return _outcome(result), first_line(message) if result.config is not None and failed(result) else message

    found = []
    for (outcome, text), group in group_by(dropped, cause).items():
        configs = [config_text(each.config) for each in group if each.config is not None]
        title = (
            configs[0] if len(configs) == 1 else counted(len(configs), "configuration") if configs else group[0].impl
        )
        listing = [f"  {each}" for each in configs] if configs[1:] else []
        found.append(Note(f"{title}: {outcome}", "\n".join([text, *listing])))
    log = next((each.log for each in dropped if each.log), None)
    return [*found, *([Note("Log", log)] if log else [])]
