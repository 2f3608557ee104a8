"""The fork server. It imports torch once, never touches CUDA, and forks a worker for each request."""

import contextlib
import functools
import gc
import importlib.util
import os
import signal
import socket
import sys
import traceback
from collections.abc import Set
from pathlib import Path
from typing import NoReturn

from kbench.errors import UserError
from kbench.problems.formats import FORMATS
from kbench.system import processes
from kbench.system.paths import cache_folder
from kbench.system.support import require_supported_torch
from kbench.worker.protocol import NUMBER


def main() -> None:
    """Takes the control socket's descriptor and the parent's id as arguments."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    processes.signal_when_parent_dies(signal.SIGTERM, int(sys.argv[2]))
    processes.adopt_orphans()
    _preload()
    workers: set[int] = set()
    signal.signal(signal.SIGTERM, lambda *_: _shut_down(workers))
    with contextlib.suppress(OSError):
        control.sendall(NUMBER.pack(0))
        while True:
            request, descriptors, _, _ = socket.recv_fds(control, NUMBER.size, 3)
            if not request:
                break
            (pid,) = NUMBER.unpack(request)
            if pid:
                workers.discard(pid)
                control.sendall(NUMBER.pack(end_worker(pid)))
                _end_strays(keep=workers)
            else:
                pid = fork_worker(control, *descriptors)
                workers.add(pid)
                control.sendall(NUMBER.pack(pid))
                # The first worker only looks for the device, so it need not wait for this.
                _preload_triton()
    _shut_down(workers)


def _keep_bytecode() -> None:
    """Read-only images often hold torch without its .pyc files, and compiling them triples the time to import it."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None or spec.cached is None or Path(spec.cached).exists():
        return
    if sys.dont_write_bytecode or not os.access(Path(spec.origin).parent, os.W_OK):
        sys.pycache_prefix, sys.dont_write_bytecode = str(cache_folder("bytecode")), False


def _preload() -> None:
    _keep_bytecode()
    # These imports leave next to no garbage, and looking for it takes a tenth of their time.
    gc.disable()
    import torch

    try:
        require_supported_torch(torch.__version__)
    except UserError as error:
        sys.exit(str(error))
    import kbench.worker.serve  # noqa: F401

    for each in FORMATS:
        importlib.import_module(each.loader)

    # Without this a worker's first collection would walk, and so copy, every page that holds torch's objects.
    gc.freeze()
    gc.enable()


@functools.cache
def _preload_triton() -> None:
    """Triton hashes its own 200 MB library before a process's first launch. Done here, it is done once."""
    with contextlib.suppress(Exception):
        if sys.modules["torch"].version.cuda:
            from triton.runtime.cache import triton_key

            triton_key()
    gc.freeze()


def fork_worker(control: socket.socket, channel: int, log: int, watchdog: int) -> int:
    from kbench.worker.serve import serve

    server = os.getpid()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    pid = os.fork()
    if pid:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        for descriptor in (channel, log, watchdog):
            os.close(descriptor)
        return pid
    try:
        control.close()
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        processes.signal_when_parent_dies(signal.SIGKILL, server)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        serve(channel, watchdog)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def end_worker(pid: int) -> int:
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _end_strays(keep: Set[int] = frozenset()) -> None:
    """Whatever a dead worker started has by now become this process's child."""
    while strays := set(processes.children()) - keep:
        for pid in strays:
            end_worker(pid)


def _shut_down(workers: set[int]) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for pid in workers:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        _end_strays()
    os._exit(0)
