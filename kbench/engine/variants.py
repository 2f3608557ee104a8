"""The methods and modes by which a selection is measured, and the combinations that are refused."""

from collections.abc import Sequence

from kbench.engine.config import MethodChoice, RunConfig
from kbench.errors import UserError, unknown
from kbench.records.schema import FORWARD, Method
from kbench.selection.picks import Selection
from kbench.timing.methods import METHODS, stored_name, timing_method


def variants_of(choice: MethodChoice, selection: Selection, *, on_gpu: bool) -> list[tuple[Method, str]]:
    op = selection.op
    constant = tuple(name for name in op.inputs if name in (*choice.constant, *op.constant))
    return [
        (Method(stored_name(name, on_gpu=on_gpu), choice.cache, constant), mode)
        for mode in choice.modes or selection.modes or [FORWARD]
        for name in choice.methods or selection.methods or [Method().name]
        if mode == FORWARD or op.source().grad
    ]


def check_variants(config: RunConfig, selections: Sequence[Selection]) -> None:
    inputs = {name for selection in selections for name in selection.op.inputs}
    for name in config.method.constant:
        if name not in inputs:
            raise unknown("input for --constant", name, inputs)
    variants = [(each, *variant) for each in selections for variant in variants_of(config.method, each, on_gpu=True)]
    if selections and not variants:
        names = ", ".join(dict.fromkeys(each.op.name for each in selections))
        raise UserError(f"{names}: there is no backward pass, since cases.toml lists no input under `grad`")
    for selection, method, mode in variants:
        if cause := _conflict(config, selection, method, mode):
            raise UserError(cause)


def require_method_for_cpu(methods: Sequence[Method]) -> None:
    """Beside other methods, one that needs a GPU only has its rows skipped."""
    if methods and all(timing_method(method).needs_gpu for method in methods):
        raise UserError(f"--method {methods[0].name} needs a GPU, and none is in use. See `kbench doctor`.")


def _conflict(config: RunConfig, selection: Selection, method: Method, mode: str) -> str | None:
    op, timing, settings = selection.op, METHODS[method.name], config.settings
    shared = next((name for name in method.constant if name in op.in_place), None)
    if method.cache == "warm" and not timing.has_warm_cache:
        return f"--method {method.name} always overwrites the cache, so it cannot go with --cache warm"
    if shared and op.format.foreign:
        return f"--constant {shared}: a solution to this problem may overwrite that input, so it cannot stay fixed"
    if shared and mode != FORWARD:
        return (
            f"--mode {mode}: {op.name}'s {shared} is constant and in-place, so one call would spoil what another saved"
        )
    if settings.sanitizer and timing.batching:
        return f"--sanitize watches single calls, so it cannot go with --method {method.name}"
    if settings.energy and mode == "bwd":
        return "--energy cannot tell the backward pass from the forward pass before it. Use --mode fwd_bwd"
    return None
