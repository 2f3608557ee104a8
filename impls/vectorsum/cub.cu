#include <cub/device/device_reduce.cuh>

// Without scratch memory this only says how much of it the sum needs.
extern "C" int sum(void* scratch, size_t* scratch_bytes, const float* x, long long size, float* out,
                   cudaStream_t stream) {
  return cub::DeviceReduce::Sum(scratch, *scratch_bytes, x, out, size, stream);
}
