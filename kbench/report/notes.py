"""What is said under a table: failures, findings and skips."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kbench.records.labels import case_label, case_text, config_text
from kbench.records.results import ABOUT_EVERY_CASE, ABOUT_THE_OP, failed, group_by
from kbench.records.schema import Result
from kbench.text import counted
from kbench.timing.methods import impl_labels, method_name


@dataclass(frozen=True)
class Note:
    title: str
    text: str
    log: str | None = None
    reproduce: str | None = None


def notes(results: Sequence[Result], timed: bool, *, one_case: bool = False) -> list[Note]:
    """Failures first, then findings, then skips. What is said of several cases alike is said once."""
    # A KernelBench problem's one case has no parameters to name it by.
    one_case = one_case or not any(result.case for result in results)

    methods = {method_name(result.method) for result in results}

    def title(subject: str, code: str, group: Sequence[Result]) -> str:
        own = dict.fromkeys(method_name(result.method) for result in group)
        subject += f" ({', '.join(own)})" * (len(own) < len(methods))
        if one_case or code in ABOUT_EVERY_CASE:
            return f"{subject}: {code}"
        cases = list(dict.fromkeys(case_label(result.case, result.role if timed else "") for result in group))
        return f"{subject}: {code} on {cases[0] if len(cases) == 1 else counted(len(cases), 'case')}"

    others: dict[tuple[str, str, str], list[Result]] = {}
    findings: dict[tuple[str, str], list[tuple[Result, str]]] = {}
    for result in results:
        if result.status != "pass":
            others.setdefault((result.impl, result.status, result.message or ""), []).append(result)
        for finding in result.findings:
            subject = result.op if finding.code in ABOUT_THE_OP else result.impl
            findings.setdefault((subject, finding.code), []).append((result, finding.message))

    failures: list[Note] = []
    skips: list[Note] = []
    remarks, said = [], set()
    for (impl, status, text), group in others.items():
        note = Note(title(impl, status, group), text, group[0].log, group[0].reproduce)
        (failures if failed(group[0]) else skips).append(note)
    for (subject, code), pairs in findings.items():
        first, text = pairs[0]
        if any(other != text for _, other in pairs):
            text = f"on {case_text(first.case)}, for one: {text}"
        remarks.append(
            Note(title(subject, code, [result for result, _ in pairs]), "as above" if text in said else text)
        )
        said.add(text)
    return [*failures, *remarks, *_configurations(results), *skips]


def _configurations(results: Sequence[Result]) -> list[Note]:
    found = []
    benchmarks = (each for each in results if each.role == "benchmark" and each.status != "skipped")
    for label, own in group_by(benchmarks, impl_labels(results)).items():
        texts = {case_text(result.case): _configuration(result) for result in own}
        alike = set(texts.values())
        lines = alike if len(alike) == 1 else [f"{case}: {text}" for case, text in texts.items() if text]
        found += [Note(f"{label}: configuration", "\n".join(lines))] if any(alike) else []
    return found


def _configuration(result: Result) -> str:
    chosen = {each for process in result.processes for each in process.tuning.items()}
    parts = [f"{kernel} {_triton_text(text)} (by Triton's autotuner)" for kernel, text in sorted(chosen)]
    if result.config is not None:
        parts.insert(0, f"{config_text(result.config)} ({'tuned' if result.tuned else 'the first in CONFIGS'})")
    return "; ".join(parts)


def _triton_text(config: str) -> str:
    """Without the options that were left at their defaults."""
    return re.sub(r", (num_ctas: 1|\w+: None)\b", "", config).replace(": ", "=").replace(", ", " ")
