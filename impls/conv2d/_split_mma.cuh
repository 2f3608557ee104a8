// Complex products to fp32's accuracy on the tensor cores, for DEPTH groups of 8 channels at a time.
//
// Each operand is split into a TF32 number and a rest, which is 2^11 times smaller, and three products of those are
// enough. If the filters are PACKED to 20 bits, the two products with a rest need no more than bf16, in which one MMA
// does both. The tensor core rounds its sums towards zero, and over hundreds of steps that bias would outgrow every
// other error. So it only adds up these groups, small terms first, and an ordinary addition takes that to the total.
//
// A warp's 16 rows are the real and the imaginary results of 8 filters. An MMA's terms are the real and the imaginary
// parts of the even or the odd channels of a group, and its columns are tiles, in STEPS steps of 8.
#pragma once
#include "_ampere.cuh"
#if WGMMA
#include "_hopper.cuh"
#endif

enum Part { kSmall, kLarge, kParts };

// [part][group and even or odd channels], and then what both kinds of MMA read without a bank conflict.
using FilterParts = unsigned[kParts][2 * DEPTH][4];
using TileParts = unsigned[kParts][2 * DEPTH][STEPS][2][32];

struct Split {
  float2 high, rest;

  __device__ __forceinline__ explicit Split(float2 value) {
    // Rounding, where the tensor core would cut off, halves the rest and gives it either sign.
    const auto rounded = [](float part) { return __uint_as_float((__float_as_uint(part) + 0x1000u) & 0xffffe000u); };
    high = {rounded(value.x), rounded(value.y)}, rest = {value.x - high.x, value.y - high.y};
  }
};

__device__ __forceinline__ void split_tile(float2 value, TileParts& parts, int channels, int step) {
  const Split split(value);
  const int lane = threadIdx.x % 32;
  auto &small = parts[kSmall][channels][step], &large = parts[kLarge][channels][step];
  small[0][lane] = PACKED ? pack_bf16(value.x, value.y) : __float_as_uint(split.rest.x);
  small[1][lane] = PACKED ? pack_bf16(split.rest.x, split.rest.y) : __float_as_uint(split.rest.y);
  large[0][lane] = __float_as_uint(split.high.x), large[1][lane] = __float_as_uint(split.high.y);
}

// For the product with its conjugate, the upper rows are (real, imaginary) and the lower ones (-imaginary, real).
__device__ __forceinline__ void split_filter(float2 value, FilterParts& parts, int channels) {
  const auto in_tf32 = [](unsigned (&a)[4], float2 part) {
    a[0] = a[3] = __float_as_uint(part.x), a[1] = __float_as_uint(-part.y), a[2] = __float_as_uint(part.y);
  };
  const auto [high, rest] = Split(value);
  unsigned(&small)[4] = parts[kSmall][channels];
  in_tf32(parts[kLarge][channels], high);
  if (!PACKED) return in_tf32(small, rest);
  small[0] = pack_bf16(rest.x, rest.y), small[1] = pack_bf16(-rest.y, rest.x);
  small[2] = pack_bf16(high.x, high.y), small[3] = pack_bf16(-high.y, high.x);
}

// The MMAs for `Depth` groups, in their order.
template <int Depth>
struct Term {
  static constexpr int kCount = (PACKED ? 2 : 3) * 2 * Depth;
  int channels, filter, tile;
  bool in_bf16;

  __device__ constexpr explicit Term(int i)
      : channels(i % (2 * Depth)),
        filter(i < 2 * Depth ? kSmall : kLarge),
        tile(i / (2 * Depth) == (PACKED ? 0 : 1) ? kSmall : kLarge),
        in_bf16(PACKED && i < 2 * Depth) {}
};

// By all four warps at once.
template <int Depth>
__device__ __forceinline__ void add_products(float (&totals)[STEPS][4], FilterParts& filters, const TileParts& tiles) {
#if WGMMA
  float sums[kMostSteps][4];
#pragma unroll
  for (int i = 0; i < 2 * Depth; ++i) pin(filters[kSmall][i]), pin(filters[kLarge][i]);
  begin_wgmmas();
#pragma unroll
  for (int i = 0; i < Term<Depth>::kCount; ++i) {
    const Term<Depth> term(i);
    const auto& a = filters[term.filter][term.channels];
    const void* b = tiles[term.tile][term.channels];
    if (term.in_bf16) i == 0 ? wgmma_bf16<false>(sums, a, b) : wgmma_bf16<true>(sums, a, b);
    if (!term.in_bf16) i == 0 ? wgmma_tf32<false>(sums, a, b) : wgmma_tf32<true>(sums, a, b);
  }
  await_wgmmas();
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    pin(sums[step]);
#pragma unroll
    for (int j = 0; j < 4; ++j) totals[step][j] += sums[step][j];
  }
#else
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < Term<Depth>::kCount; ++i) {
      const Term<Depth> term(i);
      const auto& a = filters[term.filter][term.channels];
      const auto& halves = tiles[term.tile][term.channels][step];
      const unsigned b[] = {halves[0][threadIdx.x % 32], halves[1][threadIdx.x % 32]};
      term.in_bf16 ? mma_bf16(sums, a, b) : mma_tf32(sums, a, b);
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) totals[step][j] += sums[j];
  }
#endif
}
