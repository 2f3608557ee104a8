"""A worker's life: answer the runner's requests until it hangs up."""

import contextlib
import ctypes
import faulthandler
import os
import resource
import select
import signal
import sys
import threading
from multiprocessing.connection import Connection

import msgspec

from kbench.devices.choose import describe
from kbench.errors import UserError
from kbench.system import memory, processes
from kbench.text import encodable
from kbench.worker import protocol
from kbench.worker.case_runner import Bench
from kbench.worker.checks.audit import audit
from kbench.worker.checks.calls import check
from kbench.worker.failures import classify
from kbench.worker.loaded_impl import Rig, build_rig, spare_rig
from kbench.worker.profiling.costs import inspect, meter
from kbench.worker.profiling.tracing import expose, trace
from kbench.worker.protocol import Describe, Done, Load, MeasureLimits, Release, Reply, Request, Unusable
from kbench.worker.roofline import Yardstick
from kbench.worker.timed_calls import Sampler


class _Session:
    def __init__(self, pulse: protocol.Pulse) -> None:
        self.pulse = pulse
        self.rig: Rig | None = None
        self.bench: Bench | None = None
        self.sampler: Sampler | None = None
        self.yardstick: Yardstick | None = None

    def answer(self, request: Request) -> Reply:
        if isinstance(request, Describe):
            return describe(request)
        if isinstance(request, MeasureLimits):
            self.yardstick = self.yardstick or Yardstick(request)
            if request.parts == "nothing":
                return Done()
            return protocol.Gauged(self.yardstick.measure(products=request.parts == "all"))
        if isinstance(request, protocol.Prepare):
            self.rig = spare_rig(request, self.pulse)
            Bench(self.rig, request.case).rehearse()
            self.rig.device.release_memory()
            return Done()
        if isinstance(request, Load):
            self.rig, loaded = build_rig(request, self.pulse, self.rig)
            return loaded
        assert self.rig
        if isinstance(request, Release) or (self.bench and self.bench.case != request.case):
            self.bench = self.sampler = None
            self.rig.device.release_memory()
        if isinstance(request, Release):
            return Done()
        self.bench = self.bench or Bench(self.rig, request.case)
        match request:
            case protocol.Rehearse():
                self.bench.rehearse()
                if request.with_impl:
                    self.bench.accept(self.bench.plain_call(self.bench.draw()))
                return Done()
            case protocol.Check():
                return check(self.bench, request.seeds)
            case protocol.Audit():
                return Done(audit(self.rig, request.case))
            case protocol.Time():
                self.sampler = self.sampler or Sampler(self.bench)
                return self.sampler.take(request.count)
            case protocol.TraceCalls():
                return trace(self.bench, request.calls)
            case protocol.Inspect():
                return inspect(self.bench)
            case protocol.Meter():
                return meter(self.bench, request.gpu)
            case protocol.Expose():
                expose(self.bench)
                return Done()


def serve(descriptor: int, pulse: int) -> None:
    channel = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    # A child of the impl's that kept the channel open would hide this process's death from the runner.
    os.register_at_fork(after_in_child=channel.close)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    memory.volunteer_for_oom_killer()
    # Daemons that the impl starts stay this process's own, so the server ends them with it and not before.
    processes.adopt_orphans()
    # By lines, so that what a kernel printed just before it crashed is in its log.
    sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))
    faulthandler.enable(all_threads=False)
    # The runner sends this before it kills a worker that hangs, to learn where.
    faulthandler.register(signal.SIGUSR1, all_threads=True)
    flush_c_streams = ctypes.CDLL(None).fflush
    session = _Session(protocol.Pulse(pulse))
    while True:
        try:
            request = protocol.receive(channel, Request)
        except (EOFError, OSError, msgspec.DecodeError):
            return
        try:
            reply = session.answer(request)
        except UserError as error:
            reply = Unusable(encodable(str(error)))
        except protocol.Rejected as rejection:
            reply = rejection.failed
        except BaseException as error:
            reply = classify(error)
        flush_c_streams(None)
        protocol.send(channel, reply)


def main() -> None:
    """A worker that is not forked, but started by another tool, with the channel, the pulse and the runner's id."""
    channel, pulse, runner = map(int, sys.argv[1:])
    threading.Thread(target=_follow, args=[runner], daemon=True).start()
    serve(channel, pulse)
    os._exit(0)


def _follow(runner: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        select.select([os.pidfd_open(runner)], [], [])
    os.killpg(0, signal.SIGKILL)
