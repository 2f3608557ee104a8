// The instructions of sm_80 and later that C++ has no name for.
#pragma once

__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

// From global to shared memory, without a register to wait on.
__device__ __forceinline__ void copy_async(float4* target, const float4* source) {
  asm volatile("{ .reg .u64 to; cvta.to.shared.u64 to, %0; cp.async.cg.shared.global [to], [%1], 16; }"
               ::"l"(target), "l"(source)
               : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Wait for all but the newest `Pending` of this thread's commits.
template <int Pending>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from holding on to the floats that it has unpacked from this unit.
__device__ __forceinline__ void forget_unpacked(float4& unit) {
  asm volatile("" : "+f"(unit.x), "+f"(unit.y), "+f"(unit.z), "+f"(unit.w));
}
