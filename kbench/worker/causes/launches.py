"""Say which launch failed, and why. CUDA reports one late, or never."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kbench.devices.errors import is_launch_error
from kbench.devices.nvidia import driver
from kbench.errors import UserError
from kbench.problems.formats import packed_sources
from kbench.problems.sources import sources
from kbench.records.failure import Failure
from kbench.system.paths import is_installed, shown
from kbench.text import encodable, first_line
from kbench.worker.causes.architectures import built_for_other_gpus
from kbench.worker.protocol import Load

_MAX_LAUNCHES = 6
_MAX_LAUNCH_LINES = 4
_MAX_LAUNCH_TEXT = 160
_LAUNCH = re.compile(r"<<<|\bcudaLaunch(?:Cooperative)?Kernel(?:Ex|ExC)?\s*\(")
_COMMENT = re.compile(r"\s*(//|/\*|\* |#(?!\s*define))")
_LOGGED_FAILURE = re.compile(r"Returning \d+ .* from cuLaunch|CUDA_ERROR_(UNSUPPORTED_PTX_VERSION|INVALID_PTX)")
_USUAL_CAUSES = "The usual causes are an empty grid, and too many threads, blocks or bytes of shared memory."


def with_failed_launch(failure: Failure, load: Load | None, *, raised: bool) -> Failure:
    """`raised` is for a failure that an exception made, and not one of kbench's checks."""
    headline = first_line(failure.message)
    # Triton raises at the launch itself, so the traceback names it.
    reported = raised and failure.status == "error" and is_launch_error(headline) and "Triton Error" not in headline
    if not (load and load.environment.on_gpu and (reported or failure.status == "wrong")):
        return failure
    # Its neighbours may be all of torch.
    if load.module and is_installed(Path(os.fsdecode(load.impl)), Path.cwd()):
        return failure
    try:
        path = Path(os.fsdecode(load.impl))
        files = {file: text.decode(errors="replace") for file, text in (packed_sources(path) or sources(path)).items()}
    except UserError:
        return failure
    launches = [launch for file, text in files.items() for launch in _launches(file, text)]
    if not launches and not any("__global__" in text for text in files.values()):
        return failure
    no_code, logged = built_for_other_gpus(load.environment.arch), _logged_failure()
    if reported:
        usual = _USUAL_CAUSES if re.search("invalid (configuration )?argument", headline) else ""
        traceback = failure.message.splitlines()[1:]
        late = ["CUDA reports it at the next call that asks, so the traceback may end after it:"] if traceback else []
        lines = [headline, no_code or logged or usual, *_listed(launches), *late, *traceback]
    elif no_code:
        lines = [no_code, failure.message]
    elif logged:
        # Second, since the launch may be one that the impl tried and did without, as a tuner does.
        lines = [failure.message, f"A launch failed, so its kernel did not run. {logged}", *_listed(launches)]
    else:
        return failure
    return msgspec.structs.replace(failure, message=encodable("\n".join(filter(None, lines))))


def _logged_failure() -> str:
    """The driver's log also has the failures of a runtime that was linked statically, which torch never sees."""
    log = driver.error_log()
    failed = next((index for index in reversed(range(len(log))) if _LOGGED_FAILURE.search(log[index])), None)
    if failed is None:
        return ""
    # The reason comes just before the line with the status, where there is one.
    reason = [line for line in log[:failed][-1:] if not line.startswith("Returning")]
    return f"The driver says: {'. '.join([*reason, log[failed]])}."


def _listed(launches: list[str]) -> list[str]:
    if not launches:
        return []
    more = [f"  and {len(launches) - _MAX_LAUNCHES} more"] if len(launches) > _MAX_LAUNCHES else []
    return ["The launch is:" if len(launches) == 1 else "The launch is one of:", *launches[:_MAX_LAUNCHES], *more]


def _launches(file: Path, text: str) -> Iterator[str]:
    """By the lines of the file, so that those of a source in a Python string count as the editor counts them."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        if _COMMENT.match(line) or not (found := _LAUNCH.search(line)) or "//" in line[: found.start()]:
            continue
        # A long launch is often broken after the kernel's name.
        first = index - (index > 0 and line.lstrip().startswith("<<<"))
        statement = " ".join(" ".join(lines[first : index + _MAX_LAUNCH_LINES]).split())
        if launch := re.search(r"[^;{}]{0,200}?(<<<.*?>>>|\bcudaLaunch[^;]*)", statement):
            yield f"  {shown(file)}, line {first + 1}: {launch[0].strip()[:_MAX_LAUNCH_TEXT]}"
