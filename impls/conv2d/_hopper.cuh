// Hopper's copy engine, and its warpgroup MMA, in which four warps multiply 64 rows of 8 words in their registers by
// 8 * STEPS columns in shared memory.
#pragma once

// The instruction names every accumulator, so its text depends on STEPS.
#define SUMS_1 "%0, %1, %2, %3"
#define SUMS_2 SUMS_1 ", %4, %5, %6, %7"
#define SUMS_3 SUMS_2 ", %8, %9, %10, %11"
#define SUMS_4 SUMS_3 ", %12, %13, %14, %15"
#define SUMS_5 SUMS_4 ", %16, %17, %18, %19"
#define SUMS_6 SUMS_5 ", %20, %21, %22, %23"
#define SUMS_7 SUMS_6 ", %24, %25, %26, %27"
#define SUMS_8 SUMS_7 ", %28, %29, %30, %31"
#define SUMS_FOR(steps) SUMS_##steps
#define SUMS(steps) SUMS_FOR(steps)
#define OPERANDS(n) "+f"(d[n][0]), "+f"(d[n][1]), "+f"(d[n][2]), "+f"(d[n][3])

constexpr int kMostSteps = 8;

// For each 8 columns, b holds 8 x 4 words of the first half of the terms, and then those of the second.
__device__ __forceinline__ unsigned long long descriptor(const void* b) {
  // The address, the step from half to half, and the step to the next 8 columns, each in units of 16 bytes.
  return (__cvta_generic_to_shared(b) & 0x3ffff) / 16 | 8 << 16 | 16ull << 32;
}

#define WGMMA_OF(types, options) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n%38" types " {" SUMS(STEPS) "}, {%32, %33, %34, %35}, " \
               "%36, %37, " options \
               : OPERANDS(0), OPERANDS(1), OPERANDS(2), OPERANDS(3), OPERANDS(4), OPERANDS(5), OPERANDS(6), \
                 OPERANDS(7) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(b)), "n"(int{Add}), "n"(8 * STEPS) \
               : "memory")

// d = a * b, plus the old d if Add. Only the first STEPS of d are used.
template <bool Add>
__device__ __forceinline__ void wgmma_tf32(float (&d)[kMostSteps][4], const unsigned (&a)[4], const void* b) {
  WGMMA_OF("k8.f32.tf32.tf32", "1, 1;");
}

template <bool Add>
__device__ __forceinline__ void wgmma_bf16(float (&d)[kMostSteps][4], const unsigned (&a)[4], const void* b) {
  WGMMA_OF("k16.f32.bf16.bf16", "1, 1, 0;");
}

// The tensor cores read shared memory by a path of their own, which a barrier alone does not order.
__device__ __forceinline__ void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void await_wgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Keeps the compiler from moving a use of these registers across the start or the end of the MMAs.
__device__ __forceinline__ void pin(float (&values)[4]) {
  asm volatile("" : "+f"(values[0]), "+f"(values[1]), "+f"(values[2]), "+f"(values[3])::"memory");
}

__device__ __forceinline__ void pin(unsigned (&words)[4]) {
  asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])::"memory");
}

// True in one lane of the warp. Unlike a test of the lane's number, it lets the compiler know that.
__device__ __forceinline__ bool elected() {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

__device__ __forceinline__ unsigned address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

// An arrival is a barrier in shared memory, which opens when a thread of each warp has arrived and its copies have
// landed.
__device__ __forceinline__ void init_arrival(unsigned long long& arrival) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 4;" ::"r"(address_of(&arrival)) : "memory");
}

__device__ __forceinline__ void arrive_expecting(unsigned long long& arrival, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address_of(&arrival)), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void copy_in_bulk(void* target, const void* source, int bytes, unsigned long long& arrival) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(address_of(target)), "l"(source), "r"(bytes), "r"(address_of(&arrival))
               : "memory");
}

__device__ __forceinline__ void await_arrival(unsigned long long& arrival, unsigned parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(address_of(&arrival)), "r"(parity)
               : "memory");
}
