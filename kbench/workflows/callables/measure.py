"""Time a callable in the caller's own process."""

import time
from collections.abc import Callable

import torch

from kbench.records.schema import Method, Result
from kbench.text import Notice
from kbench.timing.methods import stored_name
from kbench.timing.sampler import Sampler, UncheckedCall, block_us_for
from kbench.timing.summary import add_samples
from kbench.timing.warm_up import warm_up
from kbench.workflows.callables.device import callers_device

_WARM_UP_CALLS = 2


def measure_callable(function: Callable[[], object], cache: str, notice: Notice) -> Result:
    which = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    with callers_device(which, notice, timing=True) as device:
        method = Method(stored_name(Method().name, on_gpu=device.has_streams), cache)
        call, began = UncheckedCall(device, function), time.perf_counter()
        call.run()
        first_call_s = round(time.perf_counter() - began, 4)
        device.flush()  # The first flush allocates and loads its kernel, which must not use up the samples' budget.
        device.synchronize()
        timing = [call.run() for _ in range(_WARM_UP_CALLS)][-1]
        warm_up(lambda count: [call.run() for _ in range(count)], timing)
        samples = Sampler(device, method, block_us_for(timing.host_us)).take(lambda: call)
    name = str(getattr(function, "__name__", type(function).__name__))
    result = Result(op="", impl=name, case={}, status="pass", message="timed, but not checked", method=method)
    add_samples(result, [samples], own_processes=1)
    result.first_call_s = first_call_s
    return result
