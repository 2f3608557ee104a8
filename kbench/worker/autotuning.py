"""An impl that tunes itself times kernels too. Where other jobs use the GPU, it has to wait until they have left it."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kbench.worker.watchdog import Watchdog


class Autotuning:
    """Triton's, Inductor's and hand-written autotuners all begin by making a CUDA event that can be timed."""

    def __init__(self, watchdog: Watchdog, ask_for_gpu: Callable[[bool], None]) -> None:
        self._watchdog, self._ask_for_gpu = watchdog, ask_for_gpu
        self._watching = self._has_gpu = False

    def install(self, *, builds_ahead: bool) -> None:
        """Before the impl is imported, so that none of this passes for a patch of the impl's."""
        new = torch.cuda.Event.__new__

        def watched(kind: Any, enable_timing: bool = False, *args: Any, **kwargs: Any) -> Any:
            if enable_timing:
                self._take_gpu()
            return new(kind, enable_timing, *args, **kwargs)

        torch.cuda.Event.__new__ = staticmethod(watched)  # type: ignore[assignment]
        self._watchdog.after_impl = self._give_gpu_back
        if builds_ahead and (module := sys.modules.get("triton.runtime.autotuner")):
            module.Autotuner.prune_configs = _building_ahead(module.Autotuner.prune_configs)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._watching = True
        try:
            yield
        finally:
            self._watching = False

    def _take_gpu(self) -> None:
        # Only the main thread may speak to the parent.
        in_impl = self._watchdog.read()[0] and threading.current_thread() is threading.main_thread()
        if self._watching and in_impl and not self._has_gpu:
            self._has_gpu = True
            with self._watchdog.paused():
                self._ask_for_gpu(True)

    def _give_gpu_back(self) -> None:
        if self._has_gpu:
            self._has_gpu = False
            with self._watchdog.paused():
                self._ask_for_gpu(False)


def _building_ahead(prune: Callable[..., Any]) -> Callable[..., Any]:
    """Triton builds each configuration just before it times it, and all other jobs would wait for those builds."""

    @functools.wraps(prune)
    def pruned_and_built(autotuner: Any, kwargs: dict[str, Any]) -> Any:
        configs = prune(autotuner, kwargs)
        for config in configs:
            # Triton meets the same error again, and knows which ones only rule a configuration out.
            with contextlib.suppress(Exception):
                autotuner.fn.run(*autotuner.nargs.values(), **kwargs | config.all_kwargs() | {"warmup": True})
        return configs

    return pruned_and_built
