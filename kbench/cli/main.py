"""The entry point: signals, and the exit code for what no command handles."""

import io
import signal
import sys
import time

from kbench.cli.output import Stopped, cause, say
from kbench.errors import UserError

_CLEAN_UP_S = 5.0


def main() -> None:
    try:
        _catch_signals()
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                # JSON and CSV in a pipe are UTF-8 whatever the locale. Only a terminal keeps its own encoding.
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        # Imported only now, so that an early Ctrl-C prints no traceback.
        from kbench.cli.app import dispatch

        dispatch(sys.argv[1:])
    except UserError as error:
        say(f"kbench: {error}")
        sys.exit(2)
    except Stopped as stop:
        sys.exit(128 + stop.number)
    except OSError as error:
        say(f"kbench: {cause(error)}")
        sys.exit(2)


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
