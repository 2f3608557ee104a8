"""What is said under a ranking: each kind of failure and finding once, with a count and one example."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kbench.records.labels import case_label
from kbench.records.results import ABOUT_THE_OP, CORRECTNESS_WARNINGS, failed, group_by
from kbench.records.schema import Result
from kbench.report.notes import Note
from kbench.text import counted, first_line, listed

_MOST_CAUSES = 10
_MOST_LINES = 8
# What differs between two messages of one cause: quoted names, files, and words with digits.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[\w./-]+\.(?:py|cuh?|cpp|h)\b|[-+]?\b\w*\d[\w.+-]*""")


def grouped_notes(results: Sequence[Result]) -> list[Note]:
    """An impl counts once, under its first failure. Impls are named in the order of the results."""
    skipped = [each for each in results if each.status == "skipped"]
    return [*_causes(list(filter(failed, results))), *_findings(results), *_causes(skipped)]


def _causes(results: Sequence[Result]) -> list[Note]:
    groups = sorted(group_by(_one_for_each_impl(results), _cause).values(), key=len, reverse=True)
    found = []
    for group in groups[:_MOST_CAUSES]:
        first = group[0]
        found.append(replace(_note(first.status, group, first.message or ""), log=first.log, reproduce=first.reproduce))
    rare = group_by((each for group in groups[_MOST_CAUSES:] for each in group), lambda each: each.status)
    return found + [Note(f"{status}, for other causes", _names(group)) for status, group in rare.items()]


def _cause(result: Result) -> tuple[str, str]:
    return result.status, re.sub(r"[\W_]+", " ", _PARTICULARS.sub("", first_line(result.message or "")))


def _findings(results: Sequence[Result]) -> list[Note]:
    """The correctness warnings first."""
    by_code = group_by(((finding, each) for each in results for finding in each.findings), lambda pair: pair[0].code)
    found = []
    for code in sorted(by_code, key=lambda code: code not in CORRECTNESS_WARNINGS):
        message, group = by_code[code][0][0].message, _one_for_each_impl([each for _, each in by_code[code]])
        ops = list(dict.fromkeys(each.op for each in group))
        found.append(Note(f"{listed(ops)}: {code}", message) if code in ABOUT_THE_OP else _note(code, group, message))
    return found


def _note(code: str, group: Sequence[Result], message: str) -> Note:
    first, lines = group[0], message.split("\n")
    if len(lines) > _MOST_LINES + 1:
        lines[_MOST_LINES:] = [f"  and {len(lines) - _MOST_LINES} more lines"]
    example = f"{first.impl} on {case_label(first.case, first.role).strip() if first.case else first.op}"
    return Note(f"{code}: {_names(group)}", f"{example}: " + "\n".join(lines))


def _names(group: Sequence[Result]) -> str:
    impls = list(dict.fromkeys(each.impl for each in group))
    return f"{counted(len(group), 'impl')} ({', '.join(impls[:2])}{', ...' * (len(impls) > 2)})"


def _one_for_each_impl(results: Sequence[Result]) -> list[Result]:
    return [own[0] for own in group_by(results, lambda each: (each.op, each.impl)).values()]
