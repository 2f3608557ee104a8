// Loads every 16-byte unit of x, and does nothing else.
constexpr int kInFlight = 4;

extern "C" __global__ void __launch_bounds__(THREADS)
    load(const uint4* __restrict__ x, unsigned units, unsigned* never) {
  const unsigned threads = gridDim.x * THREADS;
  unsigned seen = 0;
#pragma unroll 1
  for (unsigned unit = blockIdx.x * THREADS + threadIdx.x; unit < units; unit += kInFlight * threads) {
    uint4 loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      loaded[i] = unit + i * threads < units ? __ldg(&x[unit + i * threads]) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) seen ^= loaded[i].x ^ loaded[i].y ^ loaded[i].z ^ loaded[i].w;
  }
  // The pointer is null, but the compiler cannot know that, and so has to keep the loads.
  if (seen == 0x9e3779b9 && never) *never = seen;
}
