"""A worker's life: answer the parent's requests until it hangs up."""

import ctypes
import faulthandler
import os
import resource
import signal
import sys
import threading
import time
from collections import deque
from multiprocessing.connection import Connection

import msgspec

from kbench.system import memory, processes
from kbench.worker import protocol
from kbench.worker.protocol import Request
from kbench.worker.session import Session
from kbench.worker.watchdog import Watchdog

_FOLLOW_S = 0.2


def serve(descriptor: int, watchdog: int) -> None:
    channel = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    # A child of the impl's that kept the channel open would hide this process's death from the parent.
    os.register_at_fork(after_in_child=channel.close)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    memory.volunteer_for_oom_killer()
    # Daemons that the impl starts stay this process's own, so the server ends them with it and not before.
    processes.adopt_orphans()
    # By lines, so that what a kernel printed just before it crashed is in its log.
    sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))
    faulthandler.enable(all_threads=False)
    # The parent sends this before it kills a worker that hangs, to learn where.
    faulthandler.register(signal.SIGUSR1, all_threads=True)
    flush_c_streams = ctypes.CDLL(None).fflush

    def ask_for_gpu(exclusive: bool) -> None:
        protocol.send(channel, protocol.UseGpu(exclusive))
        # Requests that were posted earlier come first.
        while not isinstance(message := protocol.receive(channel, Request | protocol.UseGpu), protocol.UseGpu):
            posted.append(message)

    posted: deque[Request] = deque()
    session = Session(Watchdog(watchdog), ask_for_gpu)
    while True:
        try:
            request = posted.popleft() if posted else protocol.receive(channel, Request)
        except (EOFError, OSError, msgspec.DecodeError):
            return
        reply = session.answer(request)
        flush_c_streams(None)
        protocol.send(channel, reply)


def main() -> None:
    """A worker that is not forked, but started by another tool, with the channel, the watchdog and the parent's id."""
    channel, watchdog, parent = map(int, sys.argv[1:])
    threading.Thread(target=_follow, args=[parent], daemon=True).start()
    serve(channel, watchdog)
    os._exit(0)


def _follow(parent: int) -> None:
    """By polling, since conda's builds of Python have no os.pidfd_open."""
    while processes.is_running(parent):
        time.sleep(_FOLLOW_S)
    os.killpg(0, signal.SIGKILL)
