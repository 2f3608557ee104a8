"""The table of timing methods, and what follows from it for a stored `Method`."""

from kbench.errors import UserError
from kbench.records.labels import repeated_flag
from kbench.records.schema import FORWARD, Method, Result
from kbench.timing.held import HELD
from kbench.timing.interface import TimingMethod
from kbench.timing.leaderboard import LEADERBOARD

METHODS = {method.name: method for method in (HELD, LEADERBOARD)}
CACHES = ("cold", "warm")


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


def ranked_time(result: Result) -> float | None:
    """The figure that a run's table shows."""
    return result.mean_us if statistic(result.method) == "mean" else result.time_us


def method_text(method: Method, mode: str = FORWARD) -> str:
    found = find_method(method)
    label = f"{method.name} method" if found is None else found.label if found.name == method.name else "host clock"
    cache = f"{method.cache} cache" if found is None or found.has_warm_cache else ""
    constant = (f"constant {name}" for name in method.constant)
    return ", ".join(filter(None, [label, cache, *constant, f"mode {mode}" * (mode != FORWARD)]))


def method_flags(method: Method) -> list[str]:
    found, default = find_method(method), Method()
    name = found.name if found else method.name
    flags = ["--method", name] if name != default.name else []
    flags += ["--cache", method.cache] if method.cache != default.cache else []
    return flags + repeated_flag("--constant", method.constant)
