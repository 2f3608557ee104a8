#include <cub/device/device_radix_sort.cuh>

// Without scratch memory this only says how much of it the sort needs.
extern "C" int sort(void* scratch, size_t* scratch_bytes, const float* x, long long size, float* out,
                    cudaStream_t stream) {
  // CUB takes the width of its offsets from the count, and 64 bits cost it registers.
  if (size <= INT_MAX) return cub::DeviceRadixSort::SortKeys(scratch, *scratch_bytes, x, out, int(size), 0, 32, stream);
  return cub::DeviceRadixSort::SortKeys(scratch, *scratch_bytes, x, out, size, 0, 32, stream);
}
