"""Results go to stdout; progress and notices go to stderr."""

import contextlib
import os
import shutil
import sys

from kbench.text import printable


def emit(text: str) -> None:
    try:
        print(text.rstrip("\n"), flush=True)
    except BrokenPipeError:
        # `kbench run ... | head` has had enough. The exit code must still be the run's.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(text: str) -> None:
    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


def width() -> int:
    return max(60, shutil.get_terminal_size((80, 24)).columns)


def colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
