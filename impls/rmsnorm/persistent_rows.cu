// A block holds a whole row in registers, as UNITS units of 8 values in each thread, so each pass reads its inputs
// once.
#include "_instructions.cuh"

constexpr int kWarps = THREADS / 32;
// A row has COLS values, and zeros up to a whole unit.
constexpr int kRowUnits = (COLS + 7) / 8;
constexpr float kPerCol = 1.0f / COLS;

extern __shared__ float4 shared[];

__device__ __forceinline__ unsigned word_of(const float4& unit, int i) {
  return __float_as_uint(i < 2 ? unit.x : i < 4 ? unit.y : i < 6 ? unit.z : unit.w);
}

// The units stay packed, since the widest rows would not fit in registers as floats.
__device__ __forceinline__ float element(const float4& unit, int i) {
  const unsigned word = word_of(unit, i);
  return __uint_as_float(i % 2 ? word & 0xffff0000u : word << 16);
}

// The same by another instruction, or the compiler would keep the floats from the first time.
__device__ __forceinline__ float element_again(const float4& unit, int i) {
  return __uint_as_float(__byte_perm(word_of(unit, i), 0, i % 2 ? 0x3244 : 0x1044));
}

template <typename Element>
__device__ __forceinline__ float4 packed(Element element) {
  const auto word = [&](int i) { return __uint_as_float(pack_bf16(element(i), element(i + 1))); };
  return {word(0), word(2), word(4), word(6)};
}

__device__ __forceinline__ bool in_row(int u) {
  return (u + 1) * THREADS <= kRowUnits || u * THREADS + threadIdx.x < kRowUnits;
}

__device__ __forceinline__ void load_row(float4 (&own)[UNITS], const float4* row) {
#pragma unroll
  for (int u = 0; u < UNITS; ++u) own[u] = in_row(u) ? row[u * THREADS + threadIdx.x] : float4{};
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

template <int N>
__device__ __forceinline__ void block_sums(float (&sums)[N], float (&by_warp)[N][kWarps]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sums[i] = warp_sum(sums[i]);
    if (threadIdx.x % 32 == 0) by_warp[i][threadIdx.x / 32] = sums[i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sums[i] = by_warp[i][0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp) sums[i] += by_warp[i][warp];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    normalize(const float4* __restrict__ x, const float4* __restrict__ weight, float4* __restrict__ y, float eps) {
  __shared__ float by_warp[1][kWarps];
  const size_t start = static_cast<size_t>(blockIdx.x) * kRowUnits;
  float4 values[UNITS], weights[UNITS];
  load_row(values, x + start);
  load_row(weights, weight);
  float squares[1] = {};
#pragma unroll
  for (int i = 0; i < 8 * UNITS; ++i) squares[0] += element(values[i / 8], i % 8) * element(values[i / 8], i % 8);
  block_sums(squares, by_warp);
  const float scale = rsqrtf(squares[0] * kPerCol + eps);
#pragma unroll
  for (int u = 0; u < UNITS; ++u) {
    const float4 unit = packed([&](int i) { return element(values[u], i) * scale * element(weights[u], i); });
    if (in_row(u)) y[start + u * THREADS + threadIdx.x] = unit;
  }
}

// The blocks are persistent, so that each leaves only one partial gradient of the weight. So few blocks would leave
// memory idle while they wait for their sums, so the next STAGES rows are on their way to shared memory meanwhile. A
// thread reads only what it copied itself, and needs no barrier for that.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    differentiate(const float4* __restrict__ x, const float4* __restrict__ weight, const float4* __restrict__ dy,
                  float4* __restrict__ dx, float4* __restrict__ partials, long long rows, float eps) {
  // Two sets take turns, so that a row needs only one barrier.
  __shared__ float by_warp[2][2][kWarps];
  const auto stage_of = [&](unsigned turn, int input) {
    return shared + (turn % (STAGES ? STAGES : 1) * 2 + input) * kRowUnits;
  };
  const auto fetch = [&](unsigned turn) {
    const long long row = blockIdx.x + static_cast<long long>(turn) * gridDim.x;
#pragma unroll
    for (int u = 0; u < UNITS; ++u) {
      const int unit = u * THREADS + threadIdx.x;
      if (row >= rows || !in_row(u)) continue;
      copy_async(stage_of(turn, 0) + unit, x + row * kRowUnits + unit);
      copy_async(stage_of(turn, 1) + unit, dy + row * kRowUnits + unit);
    }
    commit_copies();
  };
  for (int turn = 0; turn < STAGES; ++turn) fetch(turn);
  float4 weights[UNITS];
  load_row(weights, weight);

  float totals[UNITS][8] = {};
  unsigned turn = 0;
#pragma unroll 1
  for (long long row = blockIdx.x; row < rows; row += gridDim.x, ++turn) {
    if constexpr (STAGES > 0) await_copies<STAGES - 1>();
    float4 values[UNITS], upstream[UNITS];
    load_row(values, STAGES ? stage_of(turn, 0) : x + row * kRowUnits);
    load_row(upstream, STAGES ? stage_of(turn, 1) : dy + row * kRowUnits);
    // The row is here anyway, so its norm costs less to compute again than to save and load.
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < 8 * UNITS; ++i) {
      const float value = element(values[i / 8], i % 8);
      sums[0] += value * value;
      sums[1] += value * element(upstream[i / 8], i % 8) * element(weights[i / 8], i % 8);
    }
    if constexpr (STAGES > 0) fetch(turn + STAGES);
    block_sums(sums, by_warp[turn % 2]);
    const float scale = rsqrtf(sums[0] * kPerCol + eps), along = sums[1] * scale * kPerCol;
#pragma unroll
    for (int u = 0; u < UNITS; ++u) {
      forget_unpacked(values[u]), forget_unpacked(upstream[u]), forget_unpacked(weights[u]);
      const float4 unit = packed([&](int i) {
        const float normed = element_again(values[u], i) * scale, from_above = element_again(upstream[u], i);
        totals[u][i] += from_above * normed;
        return (from_above * element_again(weights[u], i) - normed * along) * scale;
      });
      if (in_row(u)) dx[row * kRowUnits + u * THREADS + threadIdx.x] = unit;
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * UNITS; ++i) {
    const int unit = i / 2 * THREADS + threadIdx.x;
    const float* four = totals[i / 2] + i % 2 * 4;
    if (in_row(i / 2)) partials[(blockIdx.x * kRowUnits + unit) * 2 + i % 2] = {four[0], four[1], four[2], four[3]};
  }
}

// A block adds up `lanes` times four columns of the partial gradients, in the same order on every call.
constexpr int kAdders = 512;

extern "C" __global__ void __launch_bounds__(kAdders)
    add_partials(const float4* __restrict__ partials, uint2* __restrict__ dweight, int count, int quads, int lanes) {
  __shared__ float4 by_warp[kAdders / 32][32];
  const int quad = blockIdx.x * lanes + (threadIdx.x & (lanes - 1));
  float4 total = {};
  const auto add = [&](float4 more) { total.x += more.x, total.y += more.y, total.z += more.z, total.w += more.w; };
  for (int first = threadIdx.x / lanes; first < count; first += 8 * (kAdders / lanes)) {
    float4 loaded[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = first + i * (kAdders / lanes);
      loaded[i] = row < count && quad < quads ? partials[row * quads + quad] : float4{};
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) add(loaded[i]);
  }
  for (int distance = lanes; distance < 32; distance *= 2) {
    const auto other = [&](float own) { return __shfl_xor_sync(~0u, own, distance); };
    add({other(total.x), other(total.y), other(total.z), other(total.w)});
  }
  by_warp[threadIdx.x / 32][threadIdx.x % 32] = total;
  __syncthreads();
  if (threadIdx.x >= lanes || quad >= quads) return;
#pragma unroll
  for (int warp = 1; warp < kAdders / 32; ++warp) add(by_warp[warp][threadIdx.x]);
  dweight[quad] = {pack_bf16(total.x, total.y), pack_bf16(total.z, total.w)};
}
