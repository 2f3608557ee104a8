// Kernels that only move bytes, in units of 16. Any kernel that moves as many is held against their times.
constexpr int kInFlight = 4;

template <bool kRead, bool kWrite>
__device__ void stream(const uint4* __restrict__ from, uint4* __restrict__ to, unsigned units) {
  const unsigned threads = gridDim.x * blockDim.x;
  unsigned seen = 0;
#pragma unroll 1
  for (unsigned first = blockIdx.x * blockDim.x + threadIdx.x; first < units; first += kInFlight * threads) {
    uint4 values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned unit = first + i * threads;
      values[i] = kRead && unit < units ? __ldg(&from[unit]) : uint4{unit, first, unit, first};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (kWrite && first + i * threads < units) to[first + i * threads] = values[i];
      seen ^= values[i].x ^ values[i].y ^ values[i].z ^ values[i].w;
    }
  }
  // A read is given a null pointer, but the compiler cannot know that, and so has to keep the loads.
  if (!kWrite && seen == 0x9e3779b9 && to) to->x = seen;
}

extern "C" __global__ void bare_read(const uint4* from, uint4* to, unsigned n) { stream<true, false>(from, to, n); }
extern "C" __global__ void bare_write(const uint4* from, uint4* to, unsigned n) { stream<false, true>(from, to, n); }
extern "C" __global__ void bare_copy(const uint4* from, uint4* to, unsigned n) { stream<true, true>(from, to, n); }
extern "C" __global__ void nothing() {}
