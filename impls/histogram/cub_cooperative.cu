#include <cooperative_groups.h>
#include <cub/block/block_histogram.cuh>

constexpr int kThreads = 1024;
constexpr int kBins = 256;
constexpr int kBytesPerLoad = sizeof(uint4);

using BlockHistogram = cub::BlockHistogram<unsigned char, kThreads, kBytesPerLoad, kBins, cub::BLOCK_HISTO_ATOMIC>;

// One block per SM: every further block adds 256 global atomics and lengthens the grid's barrier.
extern "C" __global__ void __launch_bounds__(kThreads, 1)
    histogram(const unsigned char* __restrict__ x, long long size, unsigned long long* __restrict__ out) {
  __shared__ BlockHistogram::TempStorage storage;
  __shared__ unsigned counts[kBins];
  BlockHistogram block(storage);

  // Clearing the output here saves a memset, which would cost more than the grid's barrier does.
  if (blockIdx.x == 0 && threadIdx.x < kBins) out[threadIdx.x] = 0;
  block.InitHistogram(counts);
  __syncthreads();

  // 16-byte loads must be aligned, so the bytes before the first boundary and after the last are counted singly.
  const long long head = min(size, static_cast<long long>(-reinterpret_cast<unsigned long long>(x) % kBytesPerLoad));
  const long long loads = (size - head) / kBytesPerLoad;
  const long long tail = head + loads * kBytesPerLoad;
  const long long thread = static_cast<long long>(blockIdx.x) * kThreads + threadIdx.x;
  const uint4* body = reinterpret_cast<const uint4*>(x + head);

  // The atomic algorithm has no barrier inside, so threads may leave this loop at different times.
#pragma unroll 4
  for (long long i = thread; i < loads; i += static_cast<long long>(gridDim.x) * kThreads) {
    const uint4 packed = body[i];
    unsigned char values[kBytesPerLoad];
    memcpy(values, &packed, kBytesPerLoad);
    block.Composite(values, counts);
  }
  if (thread < head) atomicAdd(&counts[x[thread]], 1u);
  if (thread < size - tail) atomicAdd(&counts[x[tail + thread]], 1u);

  // The barrier comes after the counting, so the wait for the cleared output overlaps with useful work.
  cooperative_groups::this_grid().sync();
  if (threadIdx.x < kBins && counts[threadIdx.x] != 0) {
    atomicAdd(&out[threadIdx.x], static_cast<unsigned long long>(counts[threadIdx.x]));
  }
}
