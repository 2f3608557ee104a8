"""The entry point: signals, and the exit code for what no command handles."""

import contextlib
import io
import signal
import sys
import time
from collections.abc import Iterator

from kbench.cli.output import say
from kbench.errors import NoAnswer, Stopped, UserError, os_error_text
from kbench.system.support import require_supported_system

_CLEAN_UP_S = 5.0


def main() -> None:
    with _exit_codes():
        require_supported_system()
        _catch_signals()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # JSON and CSV in a pipe are UTF-8 whatever the locale. Only a terminal keeps its own encoding.
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        # Imported only now, so that an early Ctrl-C prints no traceback.
        from kbench.cli.app import dispatch

        dispatch(sys.argv[1:])


@contextlib.contextmanager
def _exit_codes() -> Iterator[None]:
    try:
        yield
    except Stopped as stop:
        sys.exit(128 + stop.number)
    except (UserError, NoAnswer, OSError) as error:
        say(f"kbench: {os_error_text(error) if isinstance(error, OSError) else error}")
        sys.exit(4 if isinstance(error, NoAnswer) else 2)


def _catch_signals() -> None:
    last = -_CLEAN_UP_S

    def stop(number: int, _: object) -> None:
        nonlocal last
        # A second signal must not cut short the saving and the cleaning up that the first one starts.
        if time.monotonic() - last > _CLEAN_UP_S:
            last = time.monotonic()
            raise Stopped(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, stop)
