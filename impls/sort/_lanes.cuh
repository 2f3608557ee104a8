#pragma once

// The lanes that agree with this one in `bit` of the value. From C++ this takes seven instructions, and here three.
__device__ __forceinline__ unsigned agreeing(unsigned value, int bit) {
  unsigned lanes;
  asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
               "vote.sync.ballot.b32 %0, set, 0xffffffff; @!set not.b32 %0, %0; }"
               : "=r"(lanes) : "r"(value), "r"(1u << bit));
  return lanes;
}

// The lanes whose digit is the same as this lane's. __match_any_sync slows down with each distinct value in the warp.
__device__ __forceinline__ unsigned peers(unsigned own) {
  unsigned lanes = ~0u;
#pragma unroll
  for (int bit = 0; bit < 8; ++bit) lanes &= agreeing(own, bit);
  return lanes;
}
