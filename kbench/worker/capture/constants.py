"""Find the arguments that stay the same from call to call, as weights do in inference."""

import weakref
from typing import Any

from torch import Tensor

from kbench.worker.capture.describe import needs_gradient
from kbench.worker.capture.values import checksum, version


class Watch:
    """It follows the first call's tensors. Each layer passes its own weights, so these come back only now and then."""

    def __init__(self, value: Any, tensors: list[Tensor], *, in_place: bool) -> None:
        self.holds, self.ended = False, any(map(needs_gradient, tensors))
        self._calls = self._repeats = self._last_repeat = 0
        self._in_place = in_place
        self._is_tensor = isinstance(value, Tensor)
        # Weak, since memory that is kept alive here could be missed by the script.
        self._owner = weakref.ref(value.untyped_storage() if self._is_tensor else tensors[0])
        self._identity = self._identity_of(value)
        self._others = [] if self._is_tensor else list(map(weakref.ref, tensors))
        self._state = None if self.ended or in_place else _state(tensors)

    def see(self, value: Any) -> None:
        self._calls += 1
        if self._owner() is None:
            self.holds, self.ended = False, True
        elif self._identity_of(value) != self._identity:
            # All layers of one step may share a tensor, which something then keeps alive.
            self.holds &= self._calls <= 2 * self._last_repeat
        else:
            self._repeats, self._last_repeat, self.holds = self._repeats + 1, self._calls, True
            # Reading the values waits for the GPU, so it is done ever more rarely.
            if self._repeats.bit_count() == 1:
                tensors = [value] if self._is_tensor else [each for ref in self._others if (each := ref()) is not None]
                self.holds = self._in_place or _state(tensors) == self._state
                self.ended = not self.holds

    @staticmethod
    def _identity_of(value: Any) -> int:
        """A view such as `weight.t()` is a new object in each call."""
        return value.data_ptr() if isinstance(value, Tensor) else id(value)


def _state(tensors: list[Tensor]) -> list[tuple[int, int]]:
    return [(version(each), checksum(each)) for each in tensors]
