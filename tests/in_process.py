"""Run kbench's workers, and its command line, inside the test's own process. That saves seconds for each command.

An impl that crashes, hangs or patches torch needs a process of its own: see the markers in pyproject.toml.
"""

import contextlib
import functools
import gc
import io
import os
import signal
import subprocess
import sys
import sysconfig
import time
from unittest import mock

import msgspec
import pytest
import torch
from fake_device import fake_devices

from kbench.cli.main import main
from kbench.devices import choose
from kbench.engine.launchers import fork
from kbench.engine.process import Worker, successful
from kbench.problems import importer
from kbench.system import revisions
from kbench.timing import warm_up
from kbench.worker import fork_server, protocol
from kbench.worker.guard import guard
from kbench.worker.session import Session

_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_GPU_MODE_MODULES = ("task", "utils", "reference")


class _NoWatchdog:
    in_impl = staticmethod(contextlib.nullcontext)
    clock = staticmethod(time.monotonic)
    imported = False

    def mark_imported(self):
        self.imported = True


class _NoPatches(list):
    """Finding every module and class of a pytest process takes longer than most tests do. `real` tests have patches."""

    def __init__(self, problem):
        pass

    def apply(self):
        pass

    def undo(self, *, everywhere):
        return []


class InProcessWorker:
    """It has the part of kbench.engine.process.Worker that a run uses, and imports of its own."""

    def __init__(self, log, timeout_s):
        self._watchdog = _NoWatchdog()
        self._log, self._session, self._replies = log, Session(self._watchdog, lambda _: None), []
        self._modules, self._grad = {}, True
        self._imports = {"path": [*_python_path(), *sys.path], "meta_path": list(sys.meta_path), "argv": []}

    def post(self, request):
        with self._own_state(), contextlib.redirect_stdout(io.StringIO()) as printed:
            reply = self._session.answer(_copied(request, protocol.Request))
        if self._log:
            self._log.write(printed.getvalue().encode())
        self._replies.append(_copied(reply, protocol.Reply))

    def wait(self):
        reply = None
        while self._replies:
            reply = successful(self._replies.pop(0))
        return reply

    def ask(self, request, expected):
        self.wait()
        self.post(request)
        reply = self.wait()
        assert isinstance(reply, expected)
        return reply

    def is_due(self):
        return True

    def has_imported(self):
        return self._watchdog.imported

    def kill(self):
        pass

    def end(self):
        self._session = self._modules = None

    @contextlib.contextmanager
    def _own_state(self):
        before = set(sys.modules)
        sys.modules.update(self._modules)
        with mock.patch.multiple(sys, **self._imports, path_importer_cache={}), torch.set_grad_enabled(self._grad):
            yield
            self._grad = torch.is_grad_enabled()
        # First, since a namespace package looks its parent up.
        own = list(filter(_is_users, set(sys.modules) - before))
        self._modules = {name: sys.modules.pop(name) for name in own}


class ForkedFromHere:
    """Real worker processes, which the test's own process forks as the fork server would."""

    def __init__(self):
        self.pids = set()

    def start(self, *descriptors):
        self.pids.add(pid := fork_server.fork_worker(io.BytesIO(), *map(os.dup, descriptors)))
        return pid

    def end(self, pid):
        self.pids.remove(pid)
        return fork_server.end_worker(pid)


@contextlib.contextmanager
def _forking_launcher(variables=None):
    processes = ForkedFromHere()
    try:
        yield functools.partial(Worker, processes)
    finally:
        for pid in list(processes.pids):
            processes.end(pid)


@contextlib.contextmanager
def on_fake_device(script, *, forked):
    """Every workflow then runs on the fake device. A forked worker's events do not reach the test's script."""
    launcher = _forking_launcher if forked else lambda *_: contextlib.nullcontext(InProcessWorker)
    with (
        mock.patch.object(fork, "open_launcher", launcher),
        mock.patch.dict(choose.DEVICES, fake_devices(script)),
        mock.patch.dict(os.environ),
        mock.patch.object(guard, "Patches", _NoPatches),
        # The fake device needs no warm-up. The tests of the warm-up put it back.
        mock.patch.object(warm_up, "MAX_CALLS", 0),
    ):
        yield


def run_command(folder, args, env):
    """What subprocess.run would give for the command."""
    # A command's own process starts without them.
    for cached in (importer._digest, revisions.copy_at):
        cached.cache_clear()
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
    handlers = {number: signal.getsignal(number) for number in numbers}
    with (
        pytest.MonkeyPatch.context() as patch,
        mock.patch.dict(os.environ, env),
        mock.patch.multiple(sys, argv=["kbench", *args], stdout=streams[0], stderr=streams[1]),
    ):
        patch.chdir(folder)
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
        finally:
            gc.enable()
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return subprocess.CompletedProcess(args, code, *(stream.buffer.getvalue().decode() for stream in streams))


def _copied(message, kind):
    """Through the encoding that the channel to a real worker has."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=kind)


def _python_path():
    return list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))


def _is_users(name):
    module = vars(sys.modules[name]) if hasattr(sys.modules[name], "__dict__") else {}
    place = module.get("__file__") or ""
    if name.startswith("kbench_") or name in _GPU_MODE_MODULES:
        return True
    if not place and module.get("__spec__") and name.partition(".")[0] not in ("torch", "triton", "cuda"):
        place = next(iter(module["__spec__"].submodule_search_locations or ()), "")
    return place.startswith("/") and not place.startswith(_LIBRARIES) and not name.startswith("kbench.")
