"""The table of timing methods, and what follows from it for a stored `Method`."""

from collections.abc import Callable, Iterable

from kbench.errors import UserError
from kbench.records.comparison import Row
from kbench.records.labels import repeated_flag
from kbench.records.schema import FORWARD, Environment, Job, Method, Result
from kbench.stats.noise import CPU_NOISE, GPU_NOISE, Noise
from kbench.timing.graph import GRAPH
from kbench.timing.held import HELD
from kbench.timing.interface import TimingMethod
from kbench.timing.leaderboard import LEADERBOARD
from kbench.timing.loop import LOOP

METHODS = {method.name: method for method in (HELD, GRAPH, LOOP, LEADERBOARD)}
CACHES = ("cold", "warm")

_SAMPLES_PER_TURN = 4


def find_method(method: Method) -> TimingMethod | None:
    """None for one that a later release stored."""
    found = (each for each in METHODS.values() if method.name in (each.name, each.cpu_name))
    return next(found, None) if method.cache in CACHES else None


def stored_name(name: str, *, on_gpu: bool) -> str:
    return name if on_gpu else METHODS[name].cpu_name or name


def timing_method(method: Method) -> TimingMethod:
    if found := find_method(method):
        return found
    raise UserError(f"this kbench cannot measure by the {method_text(method)}. Upgrade kbench.")


def statistic(method: Method | None) -> str:
    found = method and find_method(method)
    return found.statistic if found else "median"


def noise_of(environment: Environment, method: Method | None) -> Noise:
    found = method and find_method(method)
    return CPU_NOISE if environment.device_type == "cpu" else found.noise if found else GPU_NOISE


def times_single_calls(method: Method | None) -> bool:
    found = method and find_method(method)
    return not (found and found.batching)


def samples_per_turn(method: Method | None) -> int:
    """Where impls take turns. A sample of a batch is the mean of many calls already."""
    return _SAMPLES_PER_TURN if times_single_calls(method) else 1


def ranked_time(result: Result) -> float | None:
    """The figure that a run's table shows."""
    return result.mean_us if statistic(result.method) == "mean" else result.time_us


def method_text(method: Method, mode: str = FORWARD) -> str:
    found = find_method(method)
    label = f"{method.name} method" if found is None else found.label if found.name == method.name else "host clock"
    cache = f"{method.cache} cache" if found is None or found.has_warm_cache else ""
    constant = (f"constant {name}" for name in method.constant)
    return ", ".join(filter(None, [label, cache, *constant, f"mode {mode}" * (mode != FORWARD)]))


def method_name(method: Method | None) -> str:
    """As --method takes it."""
    method = method or Method()
    return (find_method(method) or method).name


def variant_text(method: Method | None, mode: str) -> str:
    """What tells rows of one impl and case apart, such as `bwd, graph`. It is empty for the defaults."""
    name = method_name(method)
    return ", ".join([mode] * (mode != FORWARD) + [name] * (name != Method().name))


def with_variant(name: str, method: Method | None, mode: str) -> str:
    return f"{name} ({text})" if (text := variant_text(method, mode)) else name


def impl_label(record: Job | Result | Row) -> str:
    return with_variant(record.impl, record.method, record.mode)


def impl_labels(records: Iterable[Job | Result | Row]) -> Callable[[Job | Result | Row], str]:
    """Gives an impl's name, with its method and mode if these records have several."""
    several = len({variant_text(each.method, each.mode) for each in records}) > 1
    return lambda each: impl_label(each) if several else each.impl


def method_flags(method: Method, mode: str = FORWARD) -> list[str]:
    name, default = method_name(method), Method()
    flags = ["--method", name] if name != default.name else []
    flags += ["--cache", method.cache] if method.cache != default.cache else []
    return flags + repeated_flag("--constant", method.constant) + ["--mode", mode] * (mode != FORWARD)
