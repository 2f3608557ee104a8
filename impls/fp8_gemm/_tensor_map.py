"""What Hopper's copy engine (TMA) must be told of a matrix."""

import ctypes
import functools

from torch import Tensor

# CUtensorMapDataType by the size of an element, of which the copy engine needs to know no more.
_TYPES = {1: 0, 2: 1}
_SWIZZLE_128, _L2_READS_128 = 3, 2
_SIZE, _ALIGNMENT = 128, 128


def tensor_map(matrix: Tensor, rows: int) -> bytes:
    """For tiles of this many rows of 128 bytes, swizzled as the tensor cores read them."""
    return _encoded(matrix.data_ptr(), *matrix.shape, matrix.element_size(), rows)


@functools.lru_cache(maxsize=1024)
def _encoded(address: int, height: int, width: int, size: int, rows: int) -> bytes:
    room = ctypes.create_string_buffer(_SIZE + _ALIGNMENT)
    start = ctypes.addressof(room) + -ctypes.addressof(room) % _ALIGNMENT
    shape, pitch = (ctypes.c_uint64 * 2)(width, height), (ctypes.c_uint64 * 1)(width * size)
    tile, steps = (ctypes.c_uint32 * 2)(128 // size, rows), (ctypes.c_uint32 * 2)(1, 1)
    matrix = (_TYPES[size], 2, ctypes.c_void_p(address), shape, pitch)
    tiling = (tile, steps, 0, _SWIZZLE_128, _L2_READS_128, 0)
    if status := _driver().cuTensorMapEncodeTiled(ctypes.c_void_p(start), *matrix, *tiling):
        raise RuntimeError(f"cuTensorMapEncodeTiled failed with error {status}")
    return ctypes.string_at(start, _SIZE)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
