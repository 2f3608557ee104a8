// Hopper's instructions that C++ has no name for. An `unsigned` address is one in shared memory.
#pragma once

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

__device__ __forceinline__ unsigned address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

// True in one lane of the warp. Unlike a test of the lane's number, it lets the compiler know that.
__device__ __forceinline__ bool elected() {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

using Barrier = unsigned long long;

__device__ __forceinline__ void init_barrier(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address_of(&barrier)), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address_of(&barrier)) : "memory");
}

__device__ __forceinline__ void arrive_expecting(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address_of(&barrier)), "r"(bytes)
               : "memory");
}

// Arrives once this thread's copy_word()s have landed.
__device__ __forceinline__ void arrive_after_words(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address_of(&barrier)) : "memory");
}

__device__ __forceinline__ void await(Barrier& barrier, unsigned parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(address_of(&barrier)), "r"(parity)
               : "memory");
}

// The copy engine uses shared memory by a path of its own, which a barrier alone does not order.
__device__ __forceinline__ void publish_to_copy_engine() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void copy_word(float* target, const float* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address_of(target)), "l"(source) : "memory");
}

__device__ __forceinline__ void await_words() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// What lies outside the matrix arrives as zeros.
__device__ __forceinline__ void load_tile(void* target, const TensorMap& map, int row, int column, Barrier& barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               ::"r"(address_of(target)), "l"(&map), "r"(column), "r"(row), "r"(address_of(&barrier))
               : "memory");
}

// What lies outside the matrix is not written.
__device__ __forceinline__ void store_tile(const TensorMap& map, int row, int column, const void* source) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(column), "r"(row), "r"(address_of(source))
               : "memory");
}

// Until all but the newest `Pending` of this thread's stores have read their source.
template <int Pending>
__device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// A block's shared memory and barriers exist for the others of its cluster once they have awaited this. The usual
// arrival would also wait for all of the thread's earlier stores.
__device__ __forceinline__ void announce_start() {
  asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of the cluster's block of this rank.
__device__ __forceinline__ unsigned address_in(unsigned rank, const void* place) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address_of(place)), "r"(rank));
  return remote;
}

// The barrier there counts the bytes, so neither side needs a fence.
__device__ __forceinline__ void send(unsigned rank, const void* place, const float (&values)[4], Barrier& barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(address_in(rank, place)), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]),
               "r"(address_in(rank, &barrier))
               : "memory");
}

__device__ __forceinline__ unsigned pack_bf16(float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
