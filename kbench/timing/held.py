"""kbench's own method: flush the cache, then queue the whole call behind a blocking kernel."""

from collections.abc import Callable

from kbench.devices.interface import Timing
from kbench.timing.interface import Call, Setup, TimingMethod
from kbench.timing.stopping import median_within

# Processes differ from one another by more than these, so more samples in one of them would buy nothing.
_PRECISION = 0.003
_PRECISION_US = 0.04


def _sample(new_call: Callable[[], Call], setup: Setup) -> Timing:
    call = new_call()
    set_cache(call, setup)
    return call.run(lambda: setup.device.block(setup.block_us))


def set_cache(call: Call, setup: Setup) -> None:
    warm_up = call.prepare_warm_up() if setup.cache == "warm" else None
    # A warm cache starts with a flush too, which writes back the lines that making the inputs left dirty.
    setup.device.flush()
    if warm_up:
        warm_up()


HELD = TimingMethod(
    name="held",
    sample=_sample,
    enough=median_within(_PRECISION, _PRECISION_US, least=15, most=100),
    blocks=True,
    cpu_name="host",
)
