// A scan that reads and writes each value once. A block scans its tile in registers and publishes the tile's sum. It
// then adds up its predecessors' sums, back to the nearest that has published a running total, and publishes its own.
// Blocks start in order and wait only for earlier ones, so none can wait for a block that has no room to run.
#include "_status.cuh"

using Word = unsigned long long;

constexpr int kWarps = THREADS / 32;
// A warp has ROWS rows of 32 units of four values.
constexpr int kRow = 128;
constexpr int kTile = kWarps * ROWS * kRow;
// The upper half of a status word, which is 0 until the tile has something to say.
constexpr Word kOwnSum = 1ull << 32, kRunningTotal = 2ull << 32;

__device__ __forceinline__ float warp_scan(float value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const float before = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value += before;
  }
  return value;
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

// The sum of all earlier tiles, by one warp, which looks at 32 of them in each trip to L2.
__device__ __forceinline__ float look_back(Word* status, float own) {
  const int lane = threadIdx.x, tile = blockIdx.x;
  if (lane == 0) publish(status + tile * SPACING, kOwnSum | __float_as_uint(own));
  float sum = 0;
  unsigned totals = 0;
  for (int other = tile - 1 - lane; !totals; other -= 32) {
    Word word = 0;
    unsigned needed;
    do {
      if (word < kOwnSum) word = other < 0 ? kRunningTotal : peek(status + other * SPACING);
      totals = __ballot_sync(~0u, word >= kRunningTotal);
      // The lanes up to the first with a running total, or all.
      needed = totals ^ (totals - 1);
    } while (__ballot_sync(~0u, word < kOwnSum) & needed);
    if (needed >> lane & 1) sum += __uint_as_float(static_cast<unsigned>(word));
  }
  sum = warp_sum(sum);
  if (lane == 0) publish(status + tile * SPACING, kRunningTotal | __float_as_uint(sum + own));
  return sum;
}

// A whole tile is aligned and has no end inside it. Any other has `count` values, which are moved singly.
template <bool Whole>
__device__ __forceinline__ void scan_tile(const float* __restrict__ x, int count, Word* status,
                                          float* __restrict__ out) {
  __shared__ float warp_sums[kWarps], warp_starts[kWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, first = warp * ROWS * kRow + 4 * lane;

  float4 units[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int at = first + row * kRow;
    const auto value = [&](int i) { return at + i < count ? x[at + i] : 0.0f; };
    units[row] = Whole ? __ldg(reinterpret_cast<const float4*>(x + at))
                       : float4{value(0), value(1), value(2), value(3)};
  }

  float carry = 0;
#pragma unroll
  for (float4& unit : units) {
    unit.y += unit.x, unit.z += unit.y, unit.w += unit.z;
    const float through = warp_scan(unit.w), before = __shfl_up_sync(~0u, through, 1);
    // Subtracting the lane's own sum would save the shuffle, but let an infinity spoil the outputs before it.
    const float start = lane ? carry + before : carry;
    unit = {start + unit.x, start + unit.y, start + unit.z, start + unit.w};
    carry += __shfl_sync(~0u, through, 31);
  }
  if (lane == 0) warp_sums[warp] = carry;
  __syncthreads();

  if (warp == 0) {
    const float through = warp_scan(lane < kWarps ? warp_sums[lane] : 0.0f), before = __shfl_up_sync(~0u, through, 1);
    const float start = gridDim.x > 1 ? look_back(status, __shfl_sync(~0u, through, 31)) : 0.0f;
    if (lane < kWarps) warp_starts[lane] = lane ? start + before : start;
  }
  __syncthreads();

  const float start = warp_starts[warp];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int at = first + row * kRow;
    const float sums[] = {start + units[row].x, start + units[row].y, start + units[row].z, start + units[row].w};
    if (Whole) {
      *reinterpret_cast<float4*>(out + at) = float4{sums[0], sums[1], sums[2], sums[3]};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (at + i < count) out[at + i] = sums[i];
      }
    }
  }
}

// `status` has SPACING words for each block, all 0. A single block needs none.
// With four blocks on an SM, some load or store while others wait.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    scan(const float* __restrict__ x, size_t size, Word* status, float* __restrict__ out) {
  const size_t start = static_cast<size_t>(blockIdx.x) * kTile;
  const int count = size - start < kTile ? size - start : kTile;
  const bool aligned = (reinterpret_cast<size_t>(x) | reinterpret_cast<size_t>(out)) % 16 == 0;
  if (aligned && count == kTile) {
    scan_tile<true>(x + start, count, status, out + start);
  } else {
    scan_tile<false>(x + start, count, status, out + start);
  }
}
