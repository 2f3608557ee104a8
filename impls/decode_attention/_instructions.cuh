// The instructions of sm_80 and later that C++ has no name for.
#pragma once

// d += a * b for the warp: 16 x 16 by 16 x 8, with two bf16 values in each word.
__device__ __forceinline__ void mma_bf16(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

__device__ __forceinline__ float fast_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

// Neighbouring lanes and loads take the rest of each 256 bytes, so L2 may as well ask memory for all of them at once.
__device__ __forceinline__ void load_once(unsigned (&words)[4], const uint4* address) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address));
}

// The compiler would move a plain load down to its first use, past a branch that waits for another load.
__device__ __forceinline__ unsigned load_now(const int* address) {
  unsigned word;
  asm volatile("ld.relaxed.cta.global.u32 %0, [%1];" : "=r"(word) : "l"(address));
  return word;
}

// Counts up to `last` and then starts again from 0. Whoever draws `last` sees what the others wrote before they drew.
__device__ __forceinline__ unsigned draw_ticket(unsigned* counter, unsigned last) {
  unsigned ticket;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;" : "=r"(ticket) : "l"(counter), "r"(last) : "memory");
  return ticket;
}
