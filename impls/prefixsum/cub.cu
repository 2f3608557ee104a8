#include <cub/device/device_scan.cuh>

// Without scratch memory this only says how much of it the scan needs.
extern "C" int scan(void* scratch, size_t* scratch_bytes, const float* x, long long size, float* out,
                    cudaStream_t stream) {
  // CUB takes the width of its offsets from the count, and 64 bits cost it registers.
  if (size <= INT_MAX) return cub::DeviceScan::InclusiveSum(scratch, *scratch_bytes, x, out, int(size), stream);
  return cub::DeviceScan::InclusiveSum(scratch, *scratch_bytes, x, out, size, stream);
}
