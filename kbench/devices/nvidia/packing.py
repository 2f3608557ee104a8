"""Check a launch's sizes and arguments, and lay them out as cuLaunchKernelEx reads them."""

import ctypes
import itertools
import operator
import struct
from typing import Any

import torch

Argument = torch.Tensor | int | float | bytes | None
Shape = int | tuple[int, ...]

_INTEGERS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
# CUlaunchConfig: the grid, the block, the bytes of shared memory, the stream, the attributes and their number.
_CONFIG = struct.Struct("7IPP?7x")
# Each argument follows it in whole slots of this many bytes. In a format, "0Q" pads to the next.
_SLOT = 8
# A CUlaunchAttribute is an id and a union of 64 bytes. This one sets CU_LAUNCH_ATTRIBUTE_COOPERATIVE.
_COOPERATIVE = (ctypes.c_uint64 * 9)(2, 1)
_ATTRIBUTES = ctypes.addressof(_COOPERATIVE)


class LaunchBuffer:
    """The memory of one launch of a kernel. It can be filled again once the driver has returned."""

    def __init__(self, name: str, widths: list[int]) -> None:
        self._name, self._widths = name, widths
        *starts, end = itertools.accumulate((width + -width % _SLOT for width in widths), initial=_CONFIG.size)
        self._memory = (ctypes.c_uint64 * (end // _SLOT))()
        self._slots = (ctypes.c_void_p * len(widths))(*(ctypes.addressof(self._memory) + start for start in starts))
        self.config, self.parameters = ctypes.byref(self._memory), ctypes.byref(self._slots)
        # For argument types that have passed the checks: their format, the places of the tensors, and the places and
        # sizes of the structs.
        self._formats: dict[tuple[type, ...], tuple[struct.Struct, list[int], list[tuple[int, int]]]] = {}

    def fill(
        self, grid: Shape, block: Shape, shared_bytes: int, stream: int, cooperative: bool, args: tuple[Argument, ...]
    ) -> None:
        """struct checks every range as it packs. Whatever it refuses gets the full checks, which say what is wrong."""
        grid = _xyz(grid) if isinstance(grid, tuple) else (grid, 1, 1)
        block = _xyz(block) if isinstance(block, tuple) else (block, 1, 1)
        values: list[Any] = [*grid, *block, shared_bytes, stream, _ATTRIBUTES, cooperative, *args]
        known = self._formats.get(types := (*map(type, args),))
        # struct would pad or cut bytes of another length.
        if known and (not known[2] or all(len(values[place]) == size for place, size in known[2])):
            layout, tensors, _ = known
            for place in tensors:
                if not (tensor := values[place]).is_cuda:
                    break
                values[place] = tensor.data_ptr()
            else:
                try:
                    return layout.pack_into(self._memory, 0, *values)
                except (struct.error, OverflowError):
                    pass
        packed, start = pack_arguments(self._name, self._widths, args), len(values) - len(args)
        sizes = (unsigned(size).value for size in (*grid, *block, shared_bytes))
        _CONFIG.pack_into(self._memory, 0, *sizes, stream, _ATTRIBUTES, cooperative)
        for slot, value in zip(self._slots, packed, strict=True):
            ctypes.memmove(slot, ctypes.byref(value), ctypes.sizeof(value))
        layout = struct.Struct(_CONFIG.format + "0Q".join(map(_code, args, packed)))
        tensors = [place for place, arg in enumerate(args, start) if isinstance(arg, torch.Tensor)]
        structs = [(place, len(arg)) for place, arg in enumerate(args, start) if isinstance(arg, bytes)]
        self._formats[types] = layout, tensors, structs


def pack_arguments(name: str, widths: list[int], args: tuple[Argument, ...]) -> list[Any]:
    """The driver copies whatever bytes it is pointed at, so a wrong count or width would only show as garbage."""
    if len(args) != len(widths):
        raise TypeError(f"{name} takes {len(widths)} arguments, but got {len(args)}")
    values = []
    for position, (arg, width) in enumerate(zip(args, widths, strict=True), 1):
        try:
            values.append(_packed(arg, width))
        except TypeError as error:
            raise TypeError(f"{name}, argument {position}: {error}") from None
    return values


def _packed(arg: Argument, width: int) -> Any:
    if isinstance(arg, torch.Tensor) or arg is None:
        if width != ctypes.sizeof(ctypes.c_void_p):
            raise TypeError(f"got a pointer, but the parameter has {width} bytes")
        if arg is not None and not arg.is_cuda and not arg.is_pinned():
            raise TypeError(f"the tensor is on {arg.device}, where the GPU cannot reach it")
        return ctypes.c_void_p(None if arg is None else arg.data_ptr())
    if isinstance(arg, float):
        if width not in (4, 8):
            raise TypeError(f"got a float, but the parameter has {width} bytes")
        return ctypes.c_float(arg) if width == 4 else ctypes.c_double(arg)
    if isinstance(arg, bytes):
        if len(arg) != width:
            raise TypeError(f"got {len(arg)} bytes, but the parameter has {width}")
        return ctypes.create_string_buffer(arg, width)
    whole, bits = operator.index(arg), 8 * width
    if width not in _INTEGERS or not -(1 << bits - 1) <= whole < 1 << bits:
        raise TypeError(f"{whole} does not fit a parameter of {width} bytes")
    return _INTEGERS[width](whole)


def _code(arg: Any, packed: Any) -> str:
    """struct's, which is also that of ctypes. An integer beyond the signed range is likely to stay there."""
    if arg is None:
        return "?7x"  # None is false, which makes eight zeros.
    if isinstance(arg, bytes):
        return f"{len(arg)}s"
    code: str = packed._type_
    return code.upper() if code in "bhilq" and packed.value != operator.index(arg) else code


def _xyz(sizes: tuple[int, ...]) -> tuple[int, ...]:
    if len(sizes) > 3:
        raise TypeError(f"a grid or a block has at most three sizes, but got {sizes}")
    return (*sizes, 1, 1, 1)[:3]


def unsigned(size: int) -> ctypes.c_uint:
    """ctypes would cut a size that is too large down to one that the driver takes."""
    if not 0 <= size < 1 << 32:
        raise OverflowError(f"{size} is no valid size for a launch")
    return ctypes.c_uint(size)
