// How the filters' spectra are stored, for each [group of 8 channels][pair of frequencies].
//
// A pair is two frequencies half a tile apart, or the two that the tiles' spectra have after all the rest. Plainly it
// is [frequency][filter][8] complex numbers. If PACKED, a number takes 6 bytes: 20 bits of each part, and one exponent.
// A pair is then [filter][3][8] words: 4 bytes of each frequency, and then the other 2 of both, so sectors stay whole.
#pragma once
#include "_ampere.cuh"

constexpr int kGroup = 8;
// Adding this to a number between -2 and 2 rounds it to 20 bits, and leaves those at the end of the sum.
constexpr float kOffset = 50;
constexpr unsigned kPart = 0xfffff, kAbovePart = 0x42400000, kExponent = 0x7f800000;

// The exponent, the first 4 bits of the imaginary part and the real part; and a word that ends in the other 16 bits.
__device__ __forceinline__ uint2 pack(float2 value) {
  // The margin keeps a part from being rounded up to 2.
  const unsigned exponent = __float_as_uint(max_or_nan(fabsf(value.x), fabsf(value.y)) * (1 + 0x1p-18f)) & kExponent;
  const float inverse = __uint_as_float(0x7f000000 - exponent);
  const unsigned real = __float_as_uint(fmaf(value.x, inverse, kOffset));
  const unsigned imaginary = __float_as_uint(fmaf(value.y, inverse, kOffset));
  return {select_bits(0xffffff, select_bits(kPart, real, imaginary << 4), 2 * exponent), imaginary};
}

// `member` says which half of `rest` is this frequency's.
__device__ __forceinline__ float2 unpack(unsigned own, unsigned rest, int member) {
  const float scale = __uint_as_float(own >> 1 & kExponent);
  const auto part = [&](unsigned bits) {
    return (__uint_as_float(select_bits(kPart, bits, kAbovePart)) - kOffset) * scale;
  };
  return {part(own), part(__byte_perm(rest, own >> 4, member ? 0x7632 : 0x7610))};
}

struct FilterSpectra {
  int pairs, filters;

  // In words.
  __device__ __forceinline__ long long start(int group, int pair) const {
    return (static_cast<long long>(group) * pairs + pair) * filters * (kGroup * (PACKED ? 3 : 4));
  }

  __device__ __forceinline__ void store(unsigned* pair, int filter, int channel, float2 first, float2 second) const {
    if (PACKED) {
      const uint2 a = pack(first), b = pack(second);
      unsigned* words = pair + 3 * filter * kGroup + channel;
      words[0] = a.x, words[kGroup] = b.x, words[2 * kGroup] = __byte_perm(a.y, b.y, 0x5410);
    } else {
      float2* numbers = reinterpret_cast<float2*>(pair) + filter * kGroup + channel;
      numbers[0] = first, numbers[filters * kGroup] = second;
    }
  }
};
