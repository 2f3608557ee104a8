// Hopper's warpgroup MMA: four warps multiply 64 x 8 values in their registers by 8 x (8 * STEPS) in shared memory.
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

// d = Sign * a * b, plus the old d if Add. Only the first STEPS of d are used. For each 8 columns, b holds 8 x 4 values
// of terms 0 to 3, and then those of terms 4 to 7.
template <int Sign, bool Add>
__device__ __forceinline__ void wgmma_tf32(float (&d)[kMostSteps][4], const float (&a)[4], const float* b) {
  // The address, the step from terms 0-3 to 4-7, and the step to the next 8 columns, each in units of 16 bytes.
  const unsigned long long descriptor = (__cvta_generic_to_shared(b) & 0x3ffff) / 16 | 8 << 16 | 16ull << 32;
  asm volatile("wgmma.mma_async.sync.aligned.m64n%39k8.f32.tf32.tf32 {" SUMS(STEPS) "}, {%32, %33, %34, %35}, %36, "
               "%37, %38, 1;"
               : OPERANDS(0), OPERANDS(1), OPERANDS(2), OPERANDS(3), OPERANDS(4), OPERANDS(5), OPERANDS(6), OPERANDS(7)
               : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
                 "r"(__float_as_uint(a[3])), "l"(descriptor), "n"(int{Add}), "n"(Sign), "n"(8 * STEPS)
               : "memory");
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
