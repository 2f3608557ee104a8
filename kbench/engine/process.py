"""The parent's handle on one worker process. However the worker ends, asking it raises Rejected."""

import contextlib
import os
import re
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Collection
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from kbench.system.processes import is_halted
from kbench.engine.logs import Drain, Log
from kbench.errors import UserError
from kbench.records.failure import Failure, Rejected
from kbench.system.paths import is_harness_file
from kbench.worker import protocol
from kbench.worker.causes.compiler_output import UNCAPTURED_BUILD, with_printed_error
from kbench.worker.protocol import Reply, Request, Unusable, UseGpu
from kbench.worker.watchdog import Watchdog

_POLL_S = 0.1
# kbench's own steps (starting CUDA, the reference) do not count against --timeout, but they too must end.
_HARNESS_LIMIT_S = 300.0
_STACK_DUMP_S = 0.2
_SUSPEND_S = 1.0

Expected = TypeVar("Expected")


class Processes(Protocol):
    """Starts and ends the operating system's processes that workers run in."""

    def start(self, channel: int, log: int, watchdog: int) -> int: ...
    def end(self, pid: int) -> int: ...


class Worker:
    def __init__(self, processes: Processes, log: Log | None, timeout_s: float) -> None:
        self._processes, self._timeout_s = processes, timeout_s
        self._drain = Drain(log)
        self._posted, self._posted_at = 0, 0.0
        self._interrupt: Callable[[], None] = lambda: None
        self._hear: Listener = _deaf
        self._exit_code: int | None = None
        ours, theirs = socket.socketpair()
        self._channel = Connection(ours.detach())
        try:
            with theirs, tempfile.TemporaryFile() as shared:
                shared.truncate(Watchdog.SIZE)
                self._pulse = Watchdog(shared.fileno())
                self._pid = processes.start(theirs.fileno(), self._drain.writer, shared.fileno())
        finally:
            os.close(self._drain.writer)

    def assign(self, log: Log | None, interrupt: Callable[[], None], hear: "Listener | None" = None) -> None:
        """`interrupt` is called while a reply is waited for, and `hear` with each message and with the worker's death.

        If either raises, this worker can only be ended.
        """
        self._drain.log, self._drain.tail, self._interrupt, self._hear = log, b"", interrupt, hear or _deaf

    def busy(self, wait_s: float) -> bool:
        """Whether the next reply has yet to come."""
        return self._posted > 0 and not self._channel.poll(wait_s)

    def is_due(self) -> bool:
        """Whether the reply has come, or its time is up."""
        return not self.busy(0) or self._exceeded_limit(self._posted_at) is not None

    def gone(self) -> bool:
        """Of a worker that owes no reply: then only its end makes the channel readable."""
        return self._exit_code is not None or self._channel.poll(0)

    def post(self, request: Request) -> None:
        """Start a request without waiting for its reply."""
        with contextlib.suppress(OSError):  # A dead worker shows when the reply is read.
            protocol.send(self._channel, request)
        self._posted, self._posted_at = self._posted + 1, time.monotonic()

    def wait(self) -> Reply | None:
        """Wait for all that was posted, and give the last reply."""
        reply = None
        while self._posted:
            self._posted -= 1
            reply = self._receive()
        return reply

    def ask(self, request: Request, expected: type[Expected]) -> Expected:
        self.wait()
        self.post(request)
        reply = self.wait()
        assert isinstance(reply, expected)
        return reply

    def has_imported(self) -> bool:
        """Whether the import of the impl came to its end, whatever became of the worker after that."""
        return self._pulse.has_imported()

    def hang_up(self) -> None:
        """The worker then ends by itself."""
        self._channel.close()

    def kill(self) -> None:
        """Start the end without waiting for it: a CUDA context takes a while to go."""
        if self._exit_code is None:
            with contextlib.suppress(OSError):
                os.kill(self._pid, signal.SIGKILL)

    def suspend(self) -> None:
        """The worker, and the processes that it has started. On a busy host the signal takes a moment."""
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGSTOP)
            deadline = time.monotonic() + _SUSPEND_S
            while not is_halted(self._pid) and time.monotonic() < deadline:
                time.sleep(0.001)

    def resume(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGCONT)

    def has_ended(self) -> bool:
        return self._exit_code is not None

    def end(self) -> int:
        if self._exit_code is None:
            self._exit_code = self._processes.end(self._pid)
            self._channel.close()
            self._drain.finish()
            self._pulse.close()
        return self._exit_code

    def _receive(self) -> Reply:
        while True:
            try:
                reply = self._next_message()
            except Rejected as rejection:
                self._hear(self, rejection.failure)
                raise
            self._hear(self, reply)
            if not isinstance(reply, UseGpu):
                return successful(reply)
            with contextlib.suppress(OSError):
                protocol.send(self._channel, reply)

    def _next_message(self) -> Reply:
        began = time.monotonic()
        try:
            while not self._channel.poll(_POLL_S):
                self._interrupt()
                if (limit := self._exceeded_limit(began)) is not None:
                    raise self._timed_out(limit)
            reply: Reply = protocol.receive(self._channel, Reply)
        except (EOFError, OSError, msgspec.DecodeError):
            raise self._died() from None
        if isinstance(reply, Failure) and (headline := UNCAPTURED_BUILD.match(reply.message)):
            # The worker prints its traceback after the build's output, and before it replies.
            reply.message = with_printed_error(reply.message, self._drain.tail_with(headline[0]))
        return reply

    def _exceeded_limit(self, began: float) -> float | None:
        in_impl, since = self._pulse.read()
        limit = self._timeout_s if in_impl else max(self._timeout_s, _HARNESS_LIMIT_S)
        return limit if time.monotonic() - (since if in_impl else max(since, began)) > limit else None

    def _timed_out(self, limit: float) -> Rejected:
        with contextlib.suppress(OSError):
            os.kill(self._pid, signal.SIGUSR1)
        time.sleep(_STACK_DUMP_S)
        self.end()
        return Rejected("timeout", "\n".join([f"did not finish within {limit:g} s (--timeout)", *self._last_output()]))

    def _died(self) -> Rejected:
        code = self.end()
        cause = f"exited with code {code}"
        if code < 0:
            cause = f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
        if code == -signal.SIGKILL:
            cause += ", which is also how Linux ends a process when memory runs out"
        return Rejected("crash", "\n".join([f"its process {cause}", *self._last_output()]))

    def _last_output(self) -> list[str]:
        """The last lines that the worker printed, and the top of the stack that faulthandler dumped."""
        # From Python 3.14 on, a stack of C frames follows.
        text = self._drain.tail.decode(errors="replace").partition("Current thread's C stack trace")[0]
        start = re.search(r"Fatal Python error|(?:Current thread|Thread) 0x[0-9a-f]+ .*\(most recent call first", text)
        printed, dump = (text[: start.start()], text[start.start() :]) if start else (text, "")
        frames = re.findall(r'^(.*File "(.*)".*)$', dump.rpartition("most recent call first")[2], re.MULTILINE)
        own = [
            line.replace(f'"{Path.cwd()}/', '"')
            for line, file in frames
            if file != "<string>" and not is_harness_file(file)
        ]
        return [line[:200] for line in printed.splitlines() if line.strip()][-5:] + own[:3]


# Starts a worker, given the log for what it prints and its time-out in seconds.
Launcher = Callable[[Log | None, float], Worker]
Listener = Callable[[Worker, Reply], None]


def _deaf(worker: Worker, message: Reply) -> None:
    pass


def successful(reply: Reply) -> Reply:
    if isinstance(reply, Unusable):
        raise UserError(reply.message)
    if isinstance(reply, Failure):
        flags = {"too_large": reply.too_large, "spoils_worker": reply.spoils_worker}
        raise Rejected(reply.status, reply.message, reply.accuracy, **flags)
    return reply


def end_together(workers: Collection[Worker]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.end()
