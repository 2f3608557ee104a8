// One launch. Each lane has its own column of counters in shared memory, and so its own bank: a warp's 32 increments
// never conflict, whatever the values are. Each block then adds its counts to the output, and waits for no reply.
#include "_ordering.cuh"

constexpr int kBins = 256;
// The last warp counts nothing. It sees to it, meanwhile, that the output is cleared before the block adds to it.
constexpr int kCounting = THREADS - 32;
constexpr int kLanes = 32;
constexpr int kUnitsPerBin = kLanes / 4;
constexpr int kInFlight = 3;
static_assert(kBins * kUnitsPerBin % THREADS == 0 && THREADS >= kBins);

__shared__ uint4 table[kBins * kUnitsPerBin];

// Block 0 clears the output, and then sets the gate to the call's number and the count of blocks yet to pass. What an
// earlier call left there has another number. A CUDA graph repeats its number, but finds the count at 0.
// Blocks start in order, so none can keep block 0 from running.
__device__ __forceinline__ void await_cleared(unsigned long long* out, unsigned long long* gate, unsigned call) {
  const int lane = threadIdx.x % 32;
  if (blockIdx.x == 0) {
#pragma unroll
    for (int bin = lane; bin < kBins; bin += 32) out[bin] = 0;
    __syncwarp();
    if (lane == 0) store_release(gate, static_cast<unsigned long long>(call) << 32 | (gridDim.x - 1));
  } else if (lane == 0) {
    unsigned long long word;
    do word = load_acquire(gate);
    while (word >> 32 != call || static_cast<unsigned>(word) == 0);
    atomicAdd(gate, ~0ull);
  }
}

__device__ __forceinline__ void count(unsigned value) {
  // Counted in bytes, the address is one multiply-add.
  char* column = reinterpret_cast<char*>(table) + threadIdx.x % kLanes * 4;
  atomicAdd(reinterpret_cast<unsigned*>(column + value * kLanes * 4), 1u);
}

__device__ __forceinline__ void count(uint4 unit) {
  const unsigned words[] = {unit.x, unit.y, unit.z, unit.w};
#pragma unroll
  for (int i = 0; i < 16; ++i) count(__byte_perm(words[i / 4], 0, 0x4440 + i % 4));
}

// The input is `head` bytes, then `units` aligned units of 16 bytes from `body` on, then `tail` bytes. A block's share
// must be under 2^32 bytes.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    histogram(const uint4* __restrict__ body, INDEX units, int head, int tail, unsigned long long* gate, unsigned call,
              unsigned long long* out) {
  const INDEX thread = blockIdx.x * kCounting + threadIdx.x, threads = gridDim.x * kCounting;
  const bool counting = threadIdx.x < kCounting;

  // The first loads are under way while the table is cleared, and each later one while the others are counted.
  uint4 loaded[kInFlight];
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    if (counting && thread + i * threads < units) loaded[i] = __ldg(&body[thread + i * threads]);
  }
#pragma unroll
  for (int i = 0; i < kBins * kUnitsPerBin; i += THREADS) table[i + threadIdx.x] = {};
  __syncthreads();

  if (counting) {
#pragma unroll 1
    for (INDEX unit = thread; unit < units; unit += kInFlight * threads) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (unit + i * threads >= units) break;
        count(loaded[i]);
        const INDEX next = unit + (i + kInFlight) * threads;
        if (next < units) loaded[i] = __ldg(body + next);
      }
    }
    if (thread < head) count(reinterpret_cast<const unsigned char*>(body)[-1 - static_cast<int>(thread)]);
    if (thread < tail) count(reinterpret_cast<const unsigned char*>(body + units)[thread]);
  } else {
    await_cleared(out, gate, call);
  }
  __syncthreads();

  if (threadIdx.x >= kBins) return;
  unsigned total = 0;
#pragma unroll
  for (int i = 0; i < kUnitsPerBin; ++i) {
    // Each lane starts at another unit of its bin, and so in other banks.
    const uint4 unit = table[threadIdx.x * kUnitsPerBin + (i + threadIdx.x) % kUnitsPerBin];
    total += unit.x + unit.y + unit.z + unit.w;
  }
  if (total != 0) atomicAdd(out + threadIdx.x, static_cast<unsigned long long>(total));
}
