"""A run as JSON or CSV text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import msgspec

from kbench.records.labels import case_text, config_text
from kbench.records.schema import Accuracy, Method, Result, Run, Telemetry
from kbench.text import printable

_FIGURES = ("time_us", "mean_us", "spread_pct", "first_call_s", "work_bytes", "work_flops", "peak_memory_bytes")
_ERRORS = ("max_abs_error", "max_rel_error", "tolerance_used_pct")
_COLUMNS = (
    *("run", "device", "op", "impl", "case", "role", "status", "method", "cache", "constant"),
    *_FIGURES,
    *("samples", "processes"),
    *_ERRORS,
    *Telemetry.__struct_fields__,
    *("findings", "message", "impl_hash", "op_hash"),
    *("kernel_time_us", "launches", "limit", "limit_share_pct", "less_arithmetic", "verdict", "kind", "mode"),
    "config",
)

# What follows the last result.
JSON_END = b"\n ]\n}\n"
_INCOMPLETE = re.compile(rb'{\n "schema": \d+,\n "id": .*\n "complete": false,')


def run_json(run: Run) -> bytes:
    """One line for each job and result: readable and diffable, without a line for every sample."""
    fields = []
    for name, value in msgspec.structs.asdict(run).items():
        if name in ("jobs", "results") and value:
            body = b"[\n  " + b",\n  ".join(map(_one_line, value)) + b"\n ]"
        else:
            body = _one_line(value)
        fields.append(b' "%s": %s' % (name.encode(), body))
    return b"{\n" + b",\n".join(fields) + b"\n}\n"


def json_end_with(result: Result) -> bytes:
    """What takes the place of JSON_END to add a result."""
    return b",\n  " + _one_line(result) + JSON_END


def without_partial_result(data: bytes) -> bytes:
    """The JSON of an incomplete run, without the result that was being appended when it was read or killed."""
    if not _INCOMPLETE.match(data) or (start := data.find(b'\n "results": [\n')) < 0:
        return data
    # JSON has no line break inside a string, so only the end of a result can look like one of these.
    if (end := data.find(JSON_END, start)) < 0:
        end = 1 + max(data.rfind(b"}," + rest, start) for rest in (b"\n", JSON_END[1:]))
    return data[:end] + JSON_END if end else data


def indented_json(value: object, indent: int = 1) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()


def run_csv(run: Run) -> str:
    return csv_text([_COLUMNS, *(_row(run, result) for result in run.results)])


def csv_line(run: Run, result: Result) -> str:
    return csv_text([_row(run, result)])


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return out.getvalue()


def _one_line(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=0)


def _row(run: Run, result: Result) -> list[object]:
    method: Method | None = result.method
    accuracy, roof = result.accuracy or Accuracy(0, None, None, None), result.limit
    return [
        *(run.id, run.environment.device, result.op, result.impl, case_text(result.case), result.role, result.status),
        *((method.name, method.cache, method.constant) if method else (None, None, None)),
        *(getattr(result, name) for name in _FIGURES),
        *(len(result.samples_us) or None, len(result.processes) or None),
        *(getattr(accuracy, name) for name in _ERRORS),
        *msgspec.structs.astuple(result.telemetry or Telemetry()),
        *(tuple(finding.code for finding in result.findings), result.message, result.impl_hash, result.op_hash),
        *(result.kernel_time_us, None if result.kernels is None else sum(each.count for each in result.kernels)),
        *((roof.name, roof.share_pct, roof.less_arithmetic) if roof else (None, None, None)),
        result.verdict,
        run.kind,
        result.mode,
        None if result.config is None else config_text(result.config),
    ]


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value, keep_newlines=True)
    # Spreadsheets evaluate a cell that starts with one of these; the apostrophe makes it text.
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
