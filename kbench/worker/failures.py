"""Turn an exception into a status and a message that helps the impl's author."""

import os
import re
import sys
import traceback
import types
from pathlib import Path

from kbench.devices.errors import is_device_fault, is_out_of_memory, lacks_gpu
from kbench.problems.importer import hidden_file, module_file
from kbench.records.failure import Failure
from kbench.system.paths import is_harness_file
from kbench.text import encodable

_MAX_LINES = 12
_MAX_LINE = 400


def classify(error: BaseException) -> Failure:
    text = "".join(traceback.format_exception(error))
    if lacks_gpu(error):
        return Failure("skipped", "needs a GPU")
    os.write(2, encodable(text).encode())
    if isinstance(error, SystemExit):
        return Failure("error", _message(f"exited with code {error.code!r}", error))
    first = f"{type(error).__name__}: {_first_line(error)}".rstrip(": ")
    if is_out_of_memory(error):
        return Failure("oom", _message(". ".join(first.split(". ")[:3]), error))
    if is_device_fault(error):
        return Failure("crash", _message(first, error))
    return Failure("error", _message(first, error, [*_rest(error), *_hidden_helper(error)]))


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


def _first_line(error: BaseException) -> str:
    return (error.msg if isinstance(error, SyntaxError) else str(error)).strip().partition("\n")[0]


def _rest(error: BaseException) -> list[str]:
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).splitlines()[:-1]
    lines = str(error).strip().splitlines()[1:]
    # Triton wraps the real error in one that shows the kernel's source.
    if error.__cause__:
        lines += f"{type(error.__cause__).__name__}: {error.__cause__}".splitlines()[-2:]
    # A subprocess's message is in its captured output, and a build log ends in noise after its first error.
    captured = getattr(error, "stderr", None) or getattr(error, "stdout", None)
    if isinstance(captured, bytes | str):
        lines += (captured.decode(errors="replace") if isinstance(captured, bytes) else captured).splitlines()
    first_error = next((index for index, line in enumerate(lines) if re.search(r"\berror\b ?[:#]", line)), None)
    return lines[-_MAX_LINES:] if first_error is None else lines[first_error : first_error + _MAX_LINES]


def _message(headline: str, error: BaseException, rest: list[str] | None = None) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_harness_file(frame.filename)]
    # The last frames are often deep in a library, so the author's own last frames are shown in preference.
    own = [frame for frame in frames if "-packages/" not in frame.filename and "/lib/python" not in frame.filename]
    lines = [headline, *(rest or [])]
    for frame in (own or frames)[-3:]:
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {frame.line}"] if frame.line else []
    text = "\n".join(line if len(line) <= _MAX_LINE else line[:_MAX_LINE] + "..." for line in lines if line.strip())
    return encodable(text.replace(f'File "{os.environ.get("PWD", "").rstrip("/")}/', 'File "'))
