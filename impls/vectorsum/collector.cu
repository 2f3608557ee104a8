// One launch, in which every block but the last adds up a share of the vector, and the last collects their sums.
//
// Drawing a ticket to learn which block finished last takes three trips to L2 in a row: the fence, the atomic, and the
// load of the sums. Here a sum and the call's number are one 8-byte word, so the store needs no fence, and the
// collector is already polling for it. Nobody waits for the collector, so the order in which blocks start is free.

constexpr int kWarps = THREADS / 32;
// That is 96 KiB under way for each SM. A third as much leaves the memory idle for part of the time.
constexpr int kInFlight = 4;

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

// The input is `head` values, then `units` aligned units of four from `body` on, then `tail` values.
__device__ __forceinline__ float share_sum(const float4* __restrict__ body, INDEX units, int head, int tail) {
  const INDEX thread = blockIdx.x * THREADS + threadIdx.x, threads = (gridDim.x - 1) * THREADS;
  float total = 0;
#pragma unroll 1
  for (INDEX unit = thread; unit < units; unit += kInFlight * threads) {
    // All are issued before the first is used, so that they wait for memory together.
    float4 loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      loaded[i] = unit + i * threads < units ? __ldg(&body[unit + i * threads]) : float4{};
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sum += (loaded[i].x + loaded[i].y) + (loaded[i].z + loaded[i].w);
    total += sum;
  }
  if (thread < head) total += reinterpret_cast<const float*>(body)[-1 - static_cast<int>(thread)];
  if (thread < tail) total += reinterpret_cast<const float*>(body + units)[thread];
  return total;
}

// What an earlier call left in the slot has another number. A CUDA graph repeats its number, so the slot is wiped too.
__device__ __forceinline__ float collect(volatile unsigned long long* slot, unsigned call) {
  unsigned long long word;
  do word = *slot;
  while (word >> 32 != call);
  *slot = 0;
  return __uint_as_float(static_cast<unsigned>(word));
}

// `call` is never 0. There are at most THREADS workers. Each sum has a fixed place in the tree, so the bits repeat.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum(const float4* __restrict__ body, INDEX units, int head, int tail, volatile unsigned long long* slots,
        unsigned call, float* out) {
  __shared__ float by_warp[kWarps];
  const int workers = gridDim.x - 1;
  const bool collector = blockIdx.x == workers;
  float value = 0;
  if (!collector) {
    value = share_sum(body, units, head, tail);
  } else if (threadIdx.x < workers) {
    value = collect(slots + threadIdx.x, call);
  }

  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  value = warp_sum(threadIdx.x < kWarps ? by_warp[threadIdx.x] : 0.0f);
  if (threadIdx.x > 0) return;
  if (collector) {
    *out = value;
  } else {
    slots[blockIdx.x] = static_cast<unsigned long long>(call) << 32 | __float_as_uint(value);
  }
}
