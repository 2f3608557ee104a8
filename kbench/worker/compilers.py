"""Keep what torch.compile and Triton's autotuner learnt on one case from deciding the code for the next."""

import contextlib
import functools
import sys
from pathlib import Path
from typing import Any

from kbench.records.labels import case_text
from kbench.records.schema import Case, Finding
from kbench.text import counted, first_line

COMPILE_CODES = ("recompile-limit", "not-compiled", "graph-break")

_LOGS = "TORCH_LOGS=graph_breaks shows where."
_RECOMPILE_LIMIT = Finding(
    "recompile-limit",
    "reached torch.compile's recompile limit within this one case, and ran eagerly from then on. "
    "TORCH_LOGS=recompiles shows why it recompiles.",
)

# Each Triton autotuner that has tuned since the import, with the configurations that it had before.
_tuned: dict[Any, dict[Any, Any]] = {}
# The case that is being run, once there is one.
_case: list[str] = []


def has_compiled() -> bool:
    return bool(getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0))


def forget_earlier_cases(case: Case, *, keep_graphs: bool) -> None:
    """A second shape would get a dynamic graph, and a ninth static one no graph at all."""
    if has_compiled() and not keep_graphs:
        dynamo = sys.modules["torch._dynamo"]
        dynamo.reset()
        dynamo.utils.counters.clear()
    for autotuner, before in _tuned.items():
        autotuner.cache = dict(before)
    _case[:] = [case_text(case)]
    watch_autotuner()


def watch_autotuner() -> None:
    """If Triton has been imported by now."""
    # A Triton without these has no tuning on disk to keep apart.
    with contextlib.suppress(KeyError, AttributeError):
        _watch_autotuner(sys.modules["triton.runtime.autotuner"])


def tuned_configs(folder: Path) -> dict[str, str]:
    """What Triton's autotuner chose for each kernel in the impl's folder, and on this case for any library's."""
    names = {each: each.base_fn.__name__ for each, before in _tuned.items() if each.cache != before}
    autotuner = getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", ())
    for module in list(sys.modules.values()):
        contents = getattr(module, "__dict__", {})
        if str(contents.get("__file__")).rpartition("/")[0] == str(folder):
            names |= {value: name for name, value in list(contents.items()) if isinstance(value, autotuner)}
    return {name: str(each.best_config) for each, name in names.items() if getattr(each, "best_config", None)}


def compile_findings(*, expected: bool) -> list[Finding]:
    """`expected` is for an impl that is known to ask for torch.compile."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    reasons = [*counters.get("graph_break", ()), *counters.get("unimplemented", ())]
    if any("recompile limit" in reason.replace("_", " ").lower() for reason in reasons):
        return [_RECOMPILE_LIMIT]
    graphs = counters.get("stats", {}).get("unique_graphs", 0)
    cause = f" The first cause: {first_line(reasons[0].strip()).rstrip('.')}." if reasons else ""
    if expected and not graphs:
        return [Finding("not-compiled", f"torch.compile made no graph of it, so it ran eagerly.{cause} {_LOGS}")]
    if reasons and graphs:
        message = f"torch.compile made {counted(graphs, 'graph')} of it, and runs the rest eagerly.{cause} {_LOGS}"
        return [Finding("graph-break", message)]
    return []


@functools.cache
def _watch_autotuner(module: Any) -> None:
    triton_key, prune = module.triton_key, module.Autotuner.prune_configs

    # Only a call that has to tune gets here, so no timed call pays for it.
    def noting(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        if _case:
            _tuned.setdefault(autotuner, dict(autotuner.cache))
        return prune(autotuner, *args, **kwargs)

    module.Autotuner.prune_configs = noting
    # A kernel's own key need not hold the sizes, and what is tuned under it is kept on disk.
    module.triton_key = lambda: " ".join([triton_key(), *_case])
