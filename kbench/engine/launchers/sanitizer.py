"""Workers that run under compute-sanitizer."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kbench.devices.nvidia.tools import SANITIZER_SOURCE, find_tool
from kbench.engine.launchers.tool import ToolProcesses
from kbench.engine.logs import Log
from kbench.errors import UserError
from kbench.records.failure import Rejected

_PREFIX = "========="
_ROUTINE = re.compile(
    r"COMPUTE-SANITIZER|(?:ERROR|RACECHECK|LEAK) SUMMARY|Target application returned|didn't terminate"
)
_TOOL_FAULT = re.compile(r"Device not supported|Failed to initialize|Unable to find|Couldn't locate|Internal Sanitizer")
_REPORT_LINES = 10


def find_sanitizer() -> str:
    path = find_tool("compute-sanitizer")
    if path is None:
        raise UserError(f"--sanitize needs compute-sanitizer, which was not found. {SANITIZER_SOURCE}")
    return path


class Sanitizer(ToolProcesses):
    def __init__(self, program: str, tool: str, folder: Path) -> None:
        self._name, self._report = tool, folder / "report"
        options = ["--tool", tool, "--log-file", str(self._report), "--show-backtrace", "device"]
        options += ["--report-api-errors", "no", "--print-limit", "20"]
        # Padding keeps a read just past one allocation from landing in the next.
        options += ["--padding", "512"] if tool == "memcheck" else []
        # The caching allocator carves tensors out of large blocks, so a read past a tensor's end looks valid.
        super().__init__([program, *options], {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    def start(self, channel: int, log: int, watchdog: int) -> int:
        self._report.unlink(missing_ok=True)
        return super().start(channel, log, watchdog)

    def require_clean(self, log: Log) -> None:
        text = self._report.read_text(errors="replace") if self._report.exists() else ""
        report = first_report(text)
        if report and _TOOL_FAULT.search(report):
            raise UserError(f"compute-sanitizer cannot run here: {report.splitlines()[0]}")
        if report:
            log.write(text.encode())
            raise Rejected("wrong", f"{self._name}: {report}")


@contextlib.contextmanager
def open_sanitizer(tool: str) -> Iterator[Sanitizer]:
    with tempfile.TemporaryDirectory(prefix="kbench-") as folder:
        sanitizer = Sanitizer(find_sanitizer(), tool, Path(folder))
        try:
            yield sanitizer
        finally:
            sanitizer.end_all()


def first_report(text: str) -> str | None:
    lines = [line.removeprefix(_PREFIX).rstrip() for line in text.splitlines() if not _ROUTINE.search(line)]
    report = "\n".join(line.removeprefix(" ") for line in lines).strip().partition("\n\n")[0]
    return "\n".join(report.splitlines()[:_REPORT_LINES]) or None
