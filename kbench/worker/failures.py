"""Turn an exception into a status and a message that helps the impl's author."""

import os
import re
import subprocess
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

from kbench.devices.errors import is_device_fault, is_out_of_memory, lacks_gpu
from kbench.devices.nvidia.runtime import UncheckedError
from kbench.problems.importer import hidden_file, module_file
from kbench.records.failure import Failure
from kbench.system.paths import is_harness_file
from kbench.text import encodable
from kbench.worker.causes.compiler_output import first_error
from kbench.worker.causes.triton_errors import compile_error

_MAX_LINES = 12
_MAX_LINE = 400
# torch ends every CUDA error with these, and they apply only to faults.
_FOOTER = re.compile(
    r"Search for `cuda|CUDA kernel errors might be|For debugging consider|Compile with `TORCH_USE_CUDA_DSA"
    r"|Device-side assertion"
)


def classify(error: BaseException) -> Failure:
    """In a worker, whose log gets the whole traceback."""
    if not lacks_gpu(error):
        os.write(2, encodable("".join(traceback.format_exception(error))).encode())
    return failure_of(error)


def failure_of(error: BaseException) -> Failure:
    if lacks_gpu(error):
        return Failure("skipped", "needs a GPU")
    if isinstance(error, SystemExit):
        return Failure("error", _message(f"exited with code {error.code!r}", error))
    first = _headline(error)
    if is_out_of_memory(error):
        return Failure("oom", _message(". ".join(first.split(". ")[:3]), error))
    if is_device_fault(error):
        return Failure("crash", _message(first, error))
    if compiled := compile_error(error):
        lines, frames = compiled
        return Failure("error", _message(lines[0], error, lines[1:_MAX_LINES], frames))
    output = [*str(error).splitlines(), *_captured(error)]
    if lines := first_error(output, [frame.filename for frame in _own_frames(error)]):
        return Failure("error", _message(lines[0], error, lines[1:]))
    return Failure("error", _message(first, error, [*_rest(error), *_hidden_helper(error)]))


def _headline(error: BaseException) -> str:
    if isinstance(error, UncheckedError):
        return str(error) if is_device_fault(error) else f"a launch or another CUDA call failed unchecked: {error}"
    said = (error.msg if isinstance(error, SyntaxError) else str(error)).strip().partition("\n")[0]
    # Both of these open with a whole command line, which the log has.
    if isinstance(error, subprocess.CalledProcessError):
        words = error.cmd if isinstance(error.cmd, list | tuple) else str(error.cmd).split()
        said = f"{Path(os.fsdecode(words[0])).name} exited with code {error.returncode}" if words else said
    said = re.sub(r"^(Error building extension '[^']*'): \[\d+/\d+\] .*", r"\1:", said)
    return f"{type(error).__name__}: {said}".rstrip(": ")


def _hidden_helper(error: BaseException) -> list[str]:
    """A file beside an impl loses to Python's and to installed modules of its name."""
    module = getattr(error, "obj", None) if isinstance(error, AttributeError) else None
    name = module.__name__ if isinstance(module, types.ModuleType) else isinstance(error, ImportError) and error.name
    package = str(name).partition(".")[0]
    # impls/OP/torch.py is an impl, which nobody means to import.
    if not name or package in ("torch", "triton") or package not in sys.modules:
        return []
    folders = {Path(frame.filename).parent for frame in traceback.extract_tb(error.__traceback__)}
    own = (folder for folder in folders if str(folder) in sys.path and not is_harness_file(str(folder)))
    return list(filter(None, (hidden_file(package, folder, module_file(sys.modules[package])) for folder in own)))


def _captured(error: BaseException) -> list[str]:
    """A subprocess's message is in its captured output."""
    captured = getattr(error, "stderr", None) or getattr(error, "stdout", None)
    if not isinstance(captured, bytes | str):
        return []
    return (captured.decode(errors="replace") if isinstance(captured, bytes) else captured).splitlines()


def _rest(error: BaseException) -> list[str]:
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).splitlines()[:-1]
    lines = [line for line in str(error).strip().splitlines()[1:] if not _FOOTER.match(line)]
    # Libraries wrap the real error in one of their own.
    if error.__cause__:
        lines += f"{type(error.__cause__).__name__}: {error.__cause__}".splitlines()[-2:]
    lines += _captured(error)
    # A log ends in noise after its first error.
    start = next((index for index, line in enumerate(lines) if re.search(r"\berror\b ?[:#]", line)), None)
    return lines[-_MAX_LINES:] if start is None else lines[start : start + _MAX_LINES]


def _own_frames(error: BaseException, deeper: Sequence[traceback.FrameSummary] = ()) -> list[traceback.FrameSummary]:
    frames = [*traceback.extract_tb(error.__traceback__), *deeper]
    frames = [frame for frame in frames if not is_harness_file(frame.filename)]
    # The last frames are often deep in a library, so the author's own last frames are shown in preference.
    own = [frame for frame in frames if "-packages/" not in frame.filename and "/lib/python" not in frame.filename]
    # All that an unchecked error passed through is kbench, and Python's context managers.
    return own if own or isinstance(error, UncheckedError) else frames


def _message(
    headline: str, error: BaseException, rest: Sequence[str] = (), deeper: Sequence[traceback.FrameSummary] = ()
) -> str:
    """`deeper` is frames that lie past the end of the traceback."""
    lines = [headline, *rest]
    for frame in _own_frames(error, deeper)[-3:]:
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {frame.line}"] if frame.line else []
    text = "\n".join(line if len(line) <= _MAX_LINE else line[:_MAX_LINE] + "..." for line in lines if line.strip())
    return encodable(text.replace(f'File "{os.environ.get("PWD", "").rstrip("/")}/', 'File "'))
