// For each frequency, products[tile][filter] = sum over channels of tile * conj(filter), on the tensor cores.
//
// Each operand is split into two TF32 numbers, and three products of those give fp32's accuracy. The tensor core
// rounds its sums towards zero, and over hundreds of steps that bias would outgrow every other error. So it only adds
// up one group of channels, small terms first, and an ordinary addition takes that to the total.
//
// A block of four warps takes 64 filters and 8 * STEPS tiles. The layouts are those of _tile_transforms.cu.
// With Hopper's WGMMA the kernel waits only for memory. The older MMA takes up to a fifth longer there.
#include "_ampere.cuh"
#if WGMMA
#include "_hopper.cuh"
#endif

constexpr int kGroup = 8;
constexpr int kThreads = 128;
constexpr int kFilters = 64;
constexpr int kTiles = 8 * STEPS;
// A row of a group is four 16-byte units of two channels each, and four lanes of an MMA share a row. So each thread
// copies just the units that it will use, and needs no barrier to see them arrive.
constexpr int kUnits = 4;
constexpr int kCopies = 2 + (STEPS + 3) / 4;
// With three blocks to an SM, that keeps about 70 KiB under way, which hides the wait for memory.
constexpr int kStages = 4;

enum Part { kRealHigh, kRealLow, kImaginaryHigh, kImaginaryLow, kParts };

struct alignas(128) Buffers {
  float4 arriving[kStages][kCopies][kThreads];
  // [part][8 tiles][even or odd channels][tile][4], which is what both kinds of MMA read without a bank conflict.
  // There are two sets, so that a warp may fill one while a slower warp's MMAs read the other.
  float tiles[2][kParts][STEPS][2][32];
};

struct Split {
  float parts[kParts];

  __device__ __forceinline__ Split(float real, float imaginary) {
    // Rounding, where the tensor core would cut off, halves the rest and gives it either sign.
    const auto high = [](float value) { return __uint_as_float((__float_as_uint(value) + 0x1000u) & 0xffffe000u); };
    parts[kRealHigh] = high(real), parts[kRealLow] = real - high(real);
    parts[kImaginaryHigh] = high(imaginary), parts[kImaginaryLow] = imaginary - high(imaginary);
  }
};

using Totals = float[2][STEPS][4];  // real, imaginary
using FilterParts = float[kParts][4];
using TileParts = float[kParts][STEPS][2][32];

// Term 0 to 5 of the real (0) or the imaginary (1) sum: which parts meet, and with what sign.
struct Term {
  int filter, tile, sign;

  __device__ constexpr Term(int sum, int index) : filter(), tile(), sign() {
    const bool imaginary_filter = index % 2 == 1, imaginary_tile = imaginary_filter != (sum == 1);
    filter = (imaginary_filter ? kImaginaryHigh : kRealHigh) + (index / 2 == 0);
    tile = (imaginary_tile ? kImaginaryHigh : kRealHigh) + (index / 2 == 1);
    sign = imaginary_filter && !imaginary_tile ? -1 : 1;
  }
};

#if WGMMA
__device__ __forceinline__ void accumulate(Totals& totals, FilterParts& filters, const TileParts& tiles) {
  float sums[2][kMostSteps][4];
  publish_to_wgmma();
  __syncthreads();
#pragma unroll
  for (int part = 0; part < kParts; ++part) pin(filters[part]);
  begin_wgmmas();
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    const Term term(i % 2, i / 2);
    const float* b = tiles[term.tile][0][0];
    if (i < 2) {
      wgmma_tf32<1, false>(sums[i % 2], filters[term.filter], b);
    } else if (term.sign > 0) {
      wgmma_tf32<1, true>(sums[i % 2], filters[term.filter], b);
    } else {
      wgmma_tf32<-1, true>(sums[i % 2], filters[term.filter], b);
    }
  }
  await_wgmmas();
#pragma unroll
  for (int i = 0; i < 2 * STEPS; ++i) {
    pin(sums[i % 2][i / 2]);
#pragma unroll
    for (int j = 0; j < 4; ++j) totals[i % 2][i / 2][j] += sums[i % 2][i / 2][j];
  }
}
#else
__device__ __forceinline__ void accumulate(Totals& totals, const FilterParts& filters, const TileParts& tiles) {
  const int lane = threadIdx.x % 32;
  __syncthreads();
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 12; ++i) {
      const Term term(i % 2, i / 2);
      const float(&a)[4] = filters[term.filter];
      mma_tf32(sums[i % 2], {term.sign * a[0], term.sign * a[1], term.sign * a[2], term.sign * a[3]},
               {tiles[term.tile][step][0][lane], tiles[term.tile][step][1][lane]});
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) totals[i / 4][step][i % 4] += sums[i / 4][i % 4];
  }
}
#endif

extern "C" __global__ void __launch_bounds__(kThreads, 3)
    multiply(const float4* __restrict__ spectra, float2* __restrict__ products, int frequencies, int groups,
             int filters, int tiles) {
  __shared__ Buffers buffers;
  // Blocks of one frequency run together, so what they share comes from memory once.
  const unsigned tile_blocks = (tiles + kTiles - 1) / kTiles, filter_blocks = (filters + kFilters - 1) / kFilters;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int first_tile = blockIdx.x % tile_blocks * kTiles;
  const int first_filter = blockIdx.x / tile_blocks % filter_blocks * kFilters + 16 * warp;
  const long long frequency = blockIdx.x / tile_blocks / filter_blocks;

  // A warp copies its own 2 x 8 filters, and every fourth 8 tiles. Rows past the end repeat the last one.
  const auto step_of = [&](int copy) { return 4 * (copy - 2) + warp; };
  int offsets[kCopies];
#pragma unroll
  for (int copy = 0; copy < kCopies; ++copy) {
    const int row = copy < 2 ? min(first_filter + 8 * copy + lane / kUnits, filters - 1)
                             : filters + min(first_tile + 8 * step_of(copy) + lane / kUnits, tiles - 1);
    offsets[copy] = row * kUnits + lane % kUnits;
  }
  const long long frequency_units = static_cast<long long>(filters + tiles) * kUnits;
  const float4* source = spectra + frequency * frequency_units;
  const auto fetch = [&](unsigned group) {
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (group < groups && (copy < 2 || step_of(copy) < STEPS)) {
        copy_async(&buffers.arriving[group % kStages][copy][threadIdx.x], source + offsets[copy]);
      }
    }
    commit_copies();
    source += frequencies * frequency_units;
  };
  for (int group = 0; group < kStages - 1; ++group) fetch(group);

  Totals totals = {};
#pragma unroll 1
  for (unsigned group = 0; group < groups; ++group) {
    fetch(group + kStages - 1);
    await_copies<kStages - 1>();
    FilterParts filter_parts;
    TileParts& tile_parts = buffers.tiles[group % 2];
#pragma unroll
    for (int copy = 0; copy < kCopies; ++copy) {
      if (copy >= 2 && step_of(copy) >= STEPS) break;
      const float4 unit = buffers.arriving[group % kStages][copy][threadIdx.x];
      const Split channels[] = {{unit.x, unit.y}, {unit.z, unit.w}};
#pragma unroll
      for (int i = 0; i < 2 * kParts; ++i) {
        const int part = i / 2, odd = i % 2;
        (copy < 2 ? filter_parts[part][2 * odd + copy % 2] : tile_parts[part][step_of(copy)][odd][lane]) =
            channels[odd].parts[part];
      }
    }
    accumulate(totals, filter_parts, tile_parts);
  }

  // The last group is written in full, since the inverse transform reads all of it.
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    const long long group = first_filter / kGroup + lower;
    if (group * kGroup >= filters) break;
    const int tile = first_tile + lane % 4 * 2;
    float2* target = products + ((group * frequencies + frequency) * tiles + tile) * kGroup + lane / 4;
#pragma unroll
    for (int i = 0; i < 2 * STEPS; ++i) {
      const int step = i / 2, further = 8 * step + i % 2, element = 2 * lower + i % 2;
      if (tile + further < tiles) target[further * kGroup] = {totals[0][step][element], totals[1][step][element]};
    }
  }
}
