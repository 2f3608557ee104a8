// The filters' spectra, as _tile_transforms.cu makes those of the tiles. In a large problem they are the largest.
//
// A filter fills only SPAN of a window's rows and columns, so its transposition takes less shared memory. A thread
// makes the even and the odd frequencies of a line apart, which takes half the registers. So an SM holds several
// blocks, and some of them store while the others compute.
#include "_fft.cuh"
#include "_filter_spectra.cuh"

constexpr int kHalf = TILE / 2;
constexpr int kThreads = kGroup * kHalf;
constexpr int kColumns = SPAN / 2;
// An odd count of 16-byte units from line to line keeps both directions free of bank conflicts.
constexpr int kPitch = kColumns + 1;
// As many blocks to an SM as leave a thread the registers for its line and about 60 more.
constexpr int kFitting = 65536 / (kThreads * (2 * (SPAN > kHalf ? SPAN : kHalf) + 60));
constexpr int kResident = kFitting < 8 ? kFitting : 8;

extern __shared__ float4 shared[];

// z[i] is frequency 2 i + odd of the line, with zeros up to TILE.
__device__ __forceinline__ void half_spectrum(const float2 (&line)[SPAN], bool odd, float2 (&z)[kHalf]) {
  constexpr Roots<TILE> roots;
  float2 folded[kHalf] = {};
#pragma unroll
  for (int j = 0; j < SPAN; ++j) {
    folded[j % kHalf] = j < kHalf ? line[j] : folded[j % kHalf] + scaled(line[j], odd ? -1 : 1);
  }
  if (odd) {
#pragma unroll
    for (int j = 1; j < kHalf && j < SPAN; ++j) {
      folded[j] = scaled(folded[j], roots.cos[j]) + scaled(quarter_turn<-1>(folded[j]), roots.sin[j]);
    }
  }
  fft<-1, kHalf>(folded, z);
}

// A filter that is wider than `span` is cut into pieces, and each piece is one more channel.
extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    transform(const float* __restrict__ w, unsigned* __restrict__ spectra, int taps, int channels, int span) {
  const int group = blockIdx.x / channels, filter = blockIdx.x % channels;
  float2 line[SPAN], z[kHalf];
#pragma unroll 1
  for (int task = threadIdx.x; task < 2 * kGroup * kColumns; task += kThreads) {
    const int image = task / kColumns % kGroup, column = task % kColumns, pieces = (taps + span - 1) / span;
    const bool odd = task >= kGroup * kColumns;
    const int channel = (group * kGroup + image) % channels, piece = (group * kGroup + image) / channels;
    const int top = piece / pieces * span, left = piece % pieces * span;
    // The channels that fill up the last group are zeros.
    const int rows = piece < pieces * pieces ? min(span, taps - top) : 0, columns = min(span, taps - left);
    const int left_rows = column < columns ? rows : 0, right_rows = column + kColumns < columns ? rows : 0;
    const long long which = static_cast<long long>(filter) * channels + channel;
    const float* source = w + (which * taps + top) * taps + left + column;
#pragma unroll
    for (int r = 0; r < SPAN; ++r, source += taps) {
      line[r] = {r < left_rows ? source[0] : 0.0f, r < right_rows ? source[kColumns] : 0.0f};
    }
    half_spectrum(line, odd, z);
    float4* unit = shared + (odd * kGroup + image) * kPitch + column;
    const auto share = [&](int i, float2 a, float2 b) { unit[2 * i * kGroup * kPitch] = {a.x, a.y, b.x, b.y}; };
    if (odd) {
      separate<1>(z);
#pragma unroll
      for (int i = 0; i < kHalf / 2; ++i) share(i, z[i], z[kHalf - 1 - i]);
    } else {
      separate(z);
      share(0, {z[0].x, z[kHalf / 2].x}, {z[0].y, z[kHalf / 2].y});
#pragma unroll
      for (int i = 1; i < kHalf / 2; ++i) share(i, z[i], z[kHalf - i]);
    }
  }
  __syncthreads();

  const FilterSpectra layout{TILE * kHalf / 2 + 1, channels};
  const int u = threadIdx.x / kGroup, image = threadIdx.x % kGroup;
#pragma unroll 1
  for (int odd = 0; odd < 2; ++odd) {
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const float4 unit = load_again(shared + threadIdx.x * kPitch + column);
      line[column] = {unit.x, unit.y};
      line[column + kColumns] = {unit.z, unit.w};
    }
    half_spectrum(line, odd, z);
    if (u == 0 && odd) separate<1>(z);
    if (u == 0 && !odd) {
      separate(z);
      unsigned* last = spectra + layout.start(group, layout.pairs - 1);
      layout.store(last, filter, image, {2 * z[0].y, 0}, {2 * z[kHalf / 2].y, 0});
      z[0] = {2 * z[0].x, 0};
      z[kHalf / 2] = {2 * z[kHalf / 2].x, 0};
    }
    unsigned* pair = spectra + layout.start(group, odd * kHalf + u);
#pragma unroll
    for (int i = 0; i < kHalf / 2; ++i, pair += layout.start(0, TILE)) {
      layout.store(pair, filter, image, z[i], z[i + kHalf / 2]);
    }
  }
}
