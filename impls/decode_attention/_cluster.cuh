// Hopper's clusters: every block sends its results into the shared memory of the first.
#pragma once

// A barrier that opens once the bytes that it expects have landed, so neither side needs a fence.
using Inbox = unsigned long long;

__device__ __forceinline__ unsigned address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

// All threads call this, and then await_cluster() before they send.
__device__ __forceinline__ void open_inbox(Inbox& inbox) {
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(address_of(&inbox))
                 : "memory");
  }
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

__device__ __forceinline__ void send_to_first(float4* place, float4 unit, Inbox& inbox) {
  asm volatile("{ .reg .u32 place, inbox;\n"
               "mapa.shared::cluster.u32 place, %0, 0; mapa.shared::cluster.u32 inbox, %1, 0;\n"
               "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [place], {%2, %3, %4, %5}, [inbox]; }"
               ::"r"(address_of(place)), "r"(address_of(&inbox)), "f"(unit.x), "f"(unit.y), "f"(unit.z), "f"(unit.w)
               : "memory");
}

__device__ __forceinline__ void await_inbox(Inbox& inbox, unsigned bytes) {
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address_of(&inbox)), "r"(bytes)
                 : "memory");
  }
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0; @!done bra again; }"
               ::"r"(address_of(&inbox))
               : "memory");
}
