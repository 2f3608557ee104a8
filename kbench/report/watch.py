"""What a watch prints: a few lines for each version, and the best versions at the end."""

import textwrap
from collections.abc import Sequence

from kbench.records.labels import case_label, case_text
from kbench.records.results import failed
from kbench.records.versions import Change, RowChanges, Version, VersionReport, best_on, same_definition
from kbench.report.comparison import signed
from kbench.report.layout import aligned
from kbench.report.notes import Note, notes
from kbench.report.tables import roofline_text
from kbench.report.terminal import BOLD, DIM, GREEN, RED, note_lines, styled
from kbench.system.paths import shown
from kbench.text import counted, printable
from kbench.timing.methods import impl_label, statistic
from kbench.units import figure, time_text

_ALIGNMENT = "lrllrr"
_STYLES = {"slower": RED, "faster": GREEN}


def version_text(report: VersionReport, width: int, *, colour: bool) -> str:
    version, earlier, table = report.version, report.earlier, report.rows
    job, results = version.job, version.run.results
    title = f"v{version.number} {job.op} {impl_label(job)}: {', '.join(_remarks(version, earlier, table))}"
    lines = [styled(printable(title), RED if any(map(failed, results)) else BOLD, colour)]
    lines += _grid(version, table, report.baseline, width, colour) if version.times_us else []
    # A finding is spelt out when it appears, and only named while it stays.
    known = {note.title for note in notes(earlier[-1].run.results, timed=True)} if earlier else set()
    for index, note in enumerate(notes(results, timed=True)):
        if note.reproduce and index:
            # One fault tends to fail every case, and its first report would scroll away.
            note = Note(
                note.title, textwrap.shorten(note.text, max(20, width - len(note.title) - 4), placeholder="...")
            )
        elif note.title in known and not note.reproduce:
            note = Note(note.title, "as before")
        lines += [f"  {line}" for line in note_lines(note, width - 2, colour)]
    if version.log and not any(result.log for result in results):
        lines.append(printable(f"  It printed to {shown(version.log)}"))
    return "\n".join(lines)


def best_text(versions: Sequence[Version]) -> list[str]:
    """Of one impl: where the copy of each case's best version is."""
    job = versions[-1].job
    rivals = same_definition(versions, job)
    winners = [best for case in job.cases if (best := best_on(rivals, case))]
    lines = []
    for best in {winner.number: winner for winner in winners}.values():
        cases = [case for case in job.cases if best_on(rivals, case) is best]
        where = f"{case_text(cases[0]) or 'its case'} ({time_text(best.time_us(cases[0]))})"
        where = where if len(cases) == 1 else counted(len(cases), "case")
        lines += [f"Best of {job.op} {impl_label(job)} on {where}: v{best.number}", f"  {shown(best.copy)}"]
    return list(map(printable, lines))


def _remarks(version: Version, earlier: Sequence[Version], table: Sequence[RowChanges]) -> list[str]:
    results, job = version.run.results, version.job
    remarks: list[str] = list(dict.fromkeys(result.status for result in results if failed(result)))
    remarks = remarks or ["pass" if version.times_us else "skipped"]
    if earlier and not same_definition(earlier, job):
        return [*remarks, "under a new definition of the op"]
    wins = sum(each.best is not None and each.best.row.verdict == "faster" for each in table) * version.can_be_best
    if twin := next((other for other in earlier if other.job.impl_hash == job.impl_hash), None):
        remarks.append(f"same source as v{twin.number}")
    elif wins:
        remarks.append("new best" + (f" on {wins} of {len(job.cases)} cases" if wins < len(job.cases) else ""))
    return remarks


def _grid(
    version: Version, table: Sequence[RowChanges], baseline: Version | None, width: int, colour: bool
) -> list[str]:
    rival = baseline if baseline and baseline is not version and same_definition([baseline], version.job) else None
    header = [statistic(version.job.method), "against the last", "against the best", "speedup", "roofline"]
    figures = []
    for each in table:
        result = each.result
        time_us = version.time_us(result.case) if result.time_us else None
        base_us = rival and rival.time_us(result.case)
        speedup = f"{figure(base_us / time_us)}x" if base_us and time_us else "-"
        outcome = time_text(time_us) if time_us else result.status
        figures.append([outcome, _change_text(each.last), _change_text(each.best), speedup, roofline_text(result)])
    kept = [index for index in range(len(header)) if any(row[index] != "-" for row in figures)]

    def lines(columns: Sequence[int], *, terse: bool) -> list[str]:
        cases = ["case", *(case_label(each.result.case, each.result.role, terse=terse) for each in table)]
        rows = zip(cases, [header, *figures], strict=True)
        cells = [[f"  {case}", *(row[index] for index in columns)] for case, row in rows]
        return aligned(cells, "l" + "".join(_ALIGNMENT[index + 1] for index in columns))

    # Where the terminal is narrow the parameters' names go first, and then the columns that say least.
    choices = [(kept, False), (kept, True), *(([index for index in kept if index < end], True) for end in (4, 3))]
    for columns, terse in choices:
        first, *rest = lines(columns, terse=terse)
        if max(map(len, (first, *rest))) <= width:
            break
    styles = [RED if failed(each.result) else _STYLES.get(each.last.row.verdict if each.last else "") for each in table]
    return [
        styled(first, DIM, colour),
        *(styled(line, style, colour) for line, style in zip(rest, styles, strict=True)),
    ]


def _change_text(change: Change | None) -> str:
    if change is None:
        return "-"
    percent = "" if change.row.change_pct is None else f" {signed(change.row.change_pct)}%"
    return f"v{change.against.number}{percent} {change.row.verdict}"
