"""Call a problem's own code so that its faults are never blamed on an impl."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

from kbench.devices.errors import is_machine_error
from kbench.errors import UserError
from kbench.problems.op import OpSource
from kbench.records.failure import Rejected
from kbench.system.paths import shown


@contextlib.contextmanager
def problem_code(source: OpSource) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if is_machine_error(error) or isinstance(error, KeyboardInterrupt):
            raise
        raise _fatal(source, located_error(source, error)) from None


def problem_error(source: OpSource, cause: str) -> Exception:
    return _fatal(source, f"{shown(Path(os.fsdecode(source.path)))}: {cause}")


def located_error(source: OpSource, error: BaseException) -> str:
    """The error, after the last line of the problem's own files that it passed through."""
    files = [os.fsdecode(path) for path in (source.path, *(path for _, path in source.modules))]
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if frame.filename in files]
    cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, SyntaxError) and error.filename in files:
        places, cause = [(error.filename, error.lineno)], f"{type(error).__name__}: {error.msg}"
    file, line = places[-1] if places else (files[0], None)
    return f"{shown(Path(file))}{f', line {line}' if line else ''}: {cause}"


def _fatal(source: OpSource, message: str) -> Exception:
    if source.runs_in_sets:
        return Rejected("error", f"the problem itself fails: {message}")
    return UserError(message)
