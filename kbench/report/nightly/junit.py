"""A nightly run as JUnit XML. It holds a failure or an error exactly when the nightly run's exit code is not 0."""

import re
import xml.etree.ElementTree as ET

from kbench.records.comparison import Comparison, Row
from kbench.records.labels import case_label
from kbench.records.results import is_red
from kbench.records.schema import Run
from kbench.report.nightly.summary import HEADER, figures, headline
from kbench.text import printable
from kbench.timing.methods import impl_labels


def nightly_junit(run: Run, comparison: Comparison | None) -> bytes:
    assert run.night
    root = ET.Element("testsuites", name="kbench")
    suite = ET.SubElement(root, "testsuite", name=_text(run.night.suite), timestamp=(run.started or "")[:19])
    rows = comparison.rows if comparison else []
    label = impl_labels([*rows, *run.results])
    for row in rows:
        _add_row(suite, row, label(row))
    for result in run.results:
        named = _names(result.op, label(result), case_label(result.case, result.role))
        if result.status == "skipped" and result.verdict != "missing":
            ET.SubElement(ET.SubElement(suite, "testcase", named), "skipped", message=_text(result.message or ""))
    if run.night.exit_code and (not run.complete or not any(map(is_red, rows))):
        # CI systems follow a test by its name, so this one keeps the name that it was released with.
        case = ET.SubElement(suite, "testcase", classname="kbench", name="the night")
        ET.SubElement(case, "error", message=_text(headline(run, comparison)))
    for element in (root, suite):
        for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(name, str(len(suite.findall(f".//{tag}"))))
    ET.indent(root)
    return bytes(ET.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _add_row(suite: ET.Element, row: Row, impl: str) -> None:
    case = ET.SubElement(suite, "testcase", _names(row.op, impl, case_label(row.case, row.role)))
    message = ", ".join(f"{name} {cell}" for name, cell in zip(HEADER, figures(row), strict=True) if cell != "-")
    detail = "\n".join(map(_text, [*row.notes, *filter(None, [row.reproduce])]))
    if is_red(row):
        ET.SubElement(case, "failure", type=row.verdict, message=message).text = detail
    elif row.b_status is None:
        ET.SubElement(case, "skipped", message=detail)
    else:
        ET.SubElement(case, "system-out").text = f"{message}\n{detail}".strip()


def _names(op: str, impl: str, case: str) -> dict[str, str]:
    return {"classname": _text(f"{op}.{impl}"), "name": _text(case)}


def _text(text: str) -> str:
    """XML cannot hold these two, nor control characters, in any form."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
