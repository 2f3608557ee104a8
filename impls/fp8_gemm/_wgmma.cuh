// Hopper's warpgroup MMA on fp8: four warps multiply 64 rows by WIDTH rows, each of one block of 128 values.
#pragma once
#include "_hopper.cuh"

// The instruction names every accumulator, so its text depends on WIDTH.
#define SUMS_8 "%0, %1, %2, %3"
#define SUMS_16 SUMS_8 ", %4, %5, %6, %7"
#define SUMS_32 SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define SUMS_64 SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SUMS_128 \
  SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
          ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SUMS_FOR(width) SUMS_##width
#define SUMS(width) SUMS_FOR(width)
#define FOUR(n) "+f"(d[n][0]), "+f"(d[n][1]), "+f"(d[n][2]), "+f"(d[n][3])
#define SIXTEEN(n) FOUR(n), FOUR(n + 1), FOUR(n + 2), FOUR(n + 3)

// Lane 4 g + t of a warp holds rows g and g + 8 of its 16. [j][2 * half + i] is column 8 j + 2 t + i.
using Sums = float[16][4];

// Where rows of 128 bytes start, in the tensor cores' units of 16 bytes.
__device__ __forceinline__ unsigned operand(const void* rows) { return (address_of(rows) & 0x3ffff) / 16; }

// The upper half of a descriptor says that 8 rows take 1,024 bytes, and that the copy engine has swizzled them.
template <int Step>
__device__ __forceinline__ void wgmma(Sums& d, unsigned a, unsigned b) {
  asm volatile("{ .reg .b64 a, b; mov.b64 a, {%65, 0x40000040}; mov.b64 b, {%66, 0x40000040};\n"
               "wgmma.mma_async.sync.aligned.m64n%64k32.f32.e4m3.e4m3 {" SUMS(WIDTH) "}, a, b, %67, 1, 1; }"
               : SIXTEEN(0), SIXTEEN(4), SIXTEEN(8), SIXTEEN(12)
               : "n"(WIDTH), "r"(a + 2 * Step), "r"(b + 2 * Step), "n"(int{Step > 0})
               : "memory");
}

// Keeps the compiler from moving a use of the sums across the start or the end of the MMAs.
__device__ __forceinline__ void pin(Sums& d) {
#pragma unroll
  for (int j = 0; j < WIDTH / 8; ++j) asm volatile("" : FOUR(j)::"memory");
}

__device__ __forceinline__ void start_product(Sums& d, unsigned a, unsigned b) {
  pin(d);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  wgmma<0>(d, a, b), wgmma<1>(d, a, b), wgmma<2>(d, a, b), wgmma<3>(d, a, b);
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void await_product(Sums& d) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(d);
}
