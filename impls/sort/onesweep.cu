// A radix sort by bytes, from the lowest up. One launch counts all four digits. Each pass then reads and writes
// the keys once: a block sorts its tile by the digit in shared memory, and learns where each digit's keys go by
// looking back at the counts that earlier tiles publish. Blocks start in order and wait only for earlier ones.
#include "_lanes.cuh"
#include "_status.cuh"

#if WIDE
using Index = unsigned long long;
#else
using Index = unsigned;
#endif

constexpr int kBins = 256, kDigits = 4;
constexpr int kSurveyThreads = 512;
constexpr int kWarps = THREADS / 32;
constexpr int kTile = THREADS * ITEMS;
// The survey is each digit's counts, then the largest key, and then the complement of the smallest.
constexpr int kLargest = kDigits * kBins, kSmallest = kLargest + 1;
// A status word is 0 at first, then the tile's own count plus 1, and then this bit and where the next such key goes.
constexpr Index kPlaced = ~(~Index{0} >> 1);
static_assert(THREADS >= kBins);

// As integers, keys are in the order of their values. The shift takes -inf to 0, and so wraps the NaNs with a sign bit
// around to the end, where torch puts all NaNs.
constexpr unsigned kNans = 0x7fffff, kSign = 0x80000000;
__device__ __forceinline__ unsigned to_key(unsigned bits) { return (bits ^ (int(bits) >> 31 | kSign)) - kNans; }
__device__ __forceinline__ unsigned to_bits(unsigned key) { return (key + kNans) ^ (~int(key + kNans) >> 31 | kSign); }

// Each Use takes its zeros from another byte. If the compiler could tell that they are the same, it would hold every
// key's digit from one use to the next, in twice the registers.
template <int Use = 0>
__device__ __forceinline__ unsigned digit(unsigned key, int pass) {
  return __byte_perm(key, 0, 0x1110 * (4 + Use) + pass);
}

// `survey` starts as zeros. This also clears the first pass's status words.
extern "C" __global__ void __launch_bounds__(kSurveyThreads)
    count_digits(const unsigned* __restrict__ x, size_t size, Index* survey, Index* status, size_t words) {
  constexpr int kInFlight = 16, kStep = kInFlight * kSurveyThreads;
  __shared__ unsigned counts[kDigits * kBins], ends[2];
  for (int bin = threadIdx.x; bin < kDigits * kBins; bin += kSurveyThreads) counts[bin] = 0;
  if (threadIdx.x < 2) ends[threadIdx.x] = 0;
  __syncthreads();

  unsigned largest = 0, smallest = ~0u;
  const auto count = [&](unsigned bits) {
    const unsigned key = to_key(bits);
    largest = max(largest, key), smallest = min(smallest, key);
#pragma unroll
    for (int i = 0; i < kDigits; ++i) atomicAdd(&counts[i * kBins + digit(key, i)], 1u);
  };
  const size_t thread = size_t{blockIdx.x} * kSurveyThreads + threadIdx.x, threads = size_t{gridDim.x} * kSurveyThreads;
  // From the end, so that L2 is left with the keys that the first pass starts on.
  const size_t steps = size / kStep;
  for (size_t i = steps * kStep + thread; i < size; i += threads) count(x[i]);
#pragma unroll 1
  for (size_t step = blockIdx.x; step < steps; step += gridDim.x) {
    const unsigned* from = x + (steps - 1 - step) * kStep + threadIdx.x;
    unsigned loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) loaded[i] = __ldg(from + i * kSurveyThreads);
#pragma unroll
    for (const unsigned bits : loaded) count(bits);
  }
  for (size_t i = thread; i < words; i += threads) status[i] = 0;
  atomicMax(&ends[0], largest), atomicMax(&ends[1], ~smallest);
  __syncthreads();

  for (int bin = threadIdx.x; bin < kDigits * kBins; bin += kSurveyThreads) {
    if (counts[bin]) atomicAdd(survey + bin, Index{counts[bin]});
  }
  if (threadIdx.x < 2) atomicMax(survey + kLargest + threadIdx.x, Index{ends[threadIdx.x]});
}

struct Tile {
  unsigned keys[kTile];
  // Each warp's count of a digit, and later the place in `keys` of its next such key.
  unsigned places[kWarps][kBins];
  // From a key's place in the tile to its place in the output.
  Index moves[kBins];
  Index warp_sums[2][kBins / 32];
};

struct Pass {
  int number;
  bool last;
  // The bins are in order from this one on, and wrap around.
  unsigned first_bin;
};

// The sum over the threads before this one, for the first kBins threads. All threads call it.
template <typename T>
__device__ __forceinline__ T sum_before(T own, Index* warp_sums) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  T sum = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T before = __shfl_up_sync(~0u, sum, distance);
    if (lane >= distance) sum += before;
  }
  if (lane == 31 && threadIdx.x < kBins) warp_sums[warp] = sum;
  __syncthreads();
#pragma unroll
  for (int other = 0; other < kBins / 32 - 1; ++other) sum += other < warp ? warp_sums[other] : 0;
  return sum - own;
}

// Where the tile's first key of a bin goes. `word` is the bin's status in this tile, which is not the first.
__device__ __forceinline__ Index look_back(const Index* word) {
  Index sum = 0;
  for (int earlier = blockIdx.x;; earlier -= WINDOW, word -= WINDOW * kBins) {
    // These wait for L2 together. The first tile is always placed, so the walk never needs a word before it.
    Index seen[WINDOW];
#pragma unroll
    for (int i = 0; i < WINDOW; ++i) seen[i] = i < earlier ? peek(word - (i + 1) * kBins) : 0;
#pragma unroll
    for (int i = 0; i < WINDOW; ++i) {
      while (!seen[i]) seen[i] = peek(word - (i + 1) * kBins);
      if (seen[i] & kPlaced) return sum + (seen[i] - kPlaced);
      sum += seen[i] - 1;
    }
  }
}

// Puts a warp's keys in their places in the tile. CUDA leaves open the order of a warp's atomics on one word, so the
// last lane with a digit draws places for all that have it, which keeps the sort stable.
__device__ __forceinline__ void rank(const unsigned (&keys)[ITEMS], unsigned* places, int pass, unsigned* sorted) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const unsigned own = digit<1>(keys[i], pass), group = peers(own), before = __popc(group & (1u << lane) - 1);
    const int leader = 31 - __clz(group);
    unsigned place = 0;
    if (lane == leader) place = atomicAdd(&places[own], before + 1);
    sorted[__shfl_sync(~0u, place, leader) + before] = keys[i];
  }
}

// Neighbouring threads write neighbouring keys, which go to neighbouring places as long as their digit is the same.
template <bool Last>
__device__ __forceinline__ void store(const Tile& tile, int count, int pass, unsigned* __restrict__ to) {
  const auto move = [&](unsigned i) {
    const unsigned key = tile.keys[i];
    to[tile.moves[digit(key, pass)] + i] = Last ? to_bits(key) : key;
  };
  if (count == kTile) {
#pragma unroll
    for (int row = 0; row < ITEMS; ++row) move(row * THREADS + threadIdx.x);
  } else {
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += THREADS) move(i);
  }
}

// Each warp takes ITEMS rows of 32 keys. A short tile is filled up with keys of the last bin, which stay at its end.
__device__ __forceinline__ void load(unsigned (&keys)[ITEMS], const unsigned* __restrict__ from, int count, Pass pass) {
  const int first = threadIdx.x / 32 * 32 * ITEMS + threadIdx.x % 32;
  if (count == kTile) {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) keys[i] = __ldg(from + first + 32 * i);
  } else {
    const unsigned filler = pass.number == 0 ? to_bits(~0u) : (pass.first_bin - 1) % kBins * 0x01010101;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) keys[i] = 32 * i < count - first ? __ldg(from + first + 32 * i) : filler;
  }
  if (pass.number == 0) {
#pragma unroll
    for (unsigned& key : keys) key = to_key(key);
  }
}

// `status` is this thread's word of this tile.
__device__ __forceinline__ void sweep_tile(const unsigned* __restrict__ from, int count, const Index* survey,
                                           Index* status, Pass pass, unsigned* __restrict__ to) {
  extern __shared__ float4 shared[];
  Tile& tile = *reinterpret_cast<Tile*>(shared);
  unsigned* places = tile.places[threadIdx.x / 32];
#pragma unroll
  for (int i = 0; i < kBins; i += 32) places[i + threadIdx.x % 32] = 0;
  unsigned keys[ITEMS];
  load(keys, from, count, pass);
  __syncwarp();
  // Counting comes before ranking, so that later tiles have the counts by the time that they look for them.
#pragma unroll
  for (const unsigned key : keys) atomicAdd(&places[digit(key, pass.number)], 1u);
  __syncthreads();

  // Each of the first threads sees to one bin.
  const bool has_bin = THREADS == kBins || threadIdx.x < kBins;
  const unsigned bin = (threadIdx.x + pass.first_bin) % kBins;
  unsigned own = 0;
  if (has_bin) {
#pragma unroll
    for (const auto& counts : tile.places) own += counts[bin];
    if (blockIdx.x > 0) publish(status, Index{own + 1});
  }
  Index target = 0;
  if (blockIdx.x == 0) target = sum_before(survey[pass.number * kBins + bin], tile.warp_sums[1]);
  const unsigned start = sum_before(own, tile.warp_sums[0]);
  if (has_bin) {
    unsigned place = start;
#pragma unroll
    for (auto& counts : tile.places) {
      const unsigned counted = counts[bin];
      counts[bin] = place;
      place += counted;
    }
  }
  __syncthreads();

  rank(keys, places, pass.number, tile.keys);
  if (has_bin) {
    if (blockIdx.x > 0) target = look_back(status);
    publish(status, kPlaced | (target + own));
    tile.moves[bin] = target - start;
  }
  __syncthreads();

  if (pass.last) {
    store<true>(tile, count, pass.number, to);
  } else {
    store<false>(tile, count, pass.number, to);
  }
}

// `status` has two sets of kBins words for each block. A pass uses one, and clears the other for the next.
// 1024 threads on an SM leave each 64 registers, which hold its keys.
extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    sweep(const unsigned* x, size_t size, const Index* __restrict__ survey, Index* status, int number, unsigned* spare,
          unsigned* out) {
  // If the keys' upper halves span fewer than 256 numbers, the third digit tells them apart, and three passes do.
  const unsigned lowest = ~static_cast<unsigned>(__ldg(survey + kSmallest)) >> 16;
  const int passes = (__ldg(survey + kLargest) >> 16) - lowest < kBins ? kDigits - 1 : kDigits;
  if (number >= passes) return;
  const bool last = number == passes - 1, to_out = (passes - number) % 2;
  const Pass pass{number, last, last && passes < kDigits ? lowest % kBins : 0};

  const size_t start = size_t{blockIdx.x} * kTile, words = size_t{gridDim.x} * kBins;
  const unsigned* from = (number == 0 ? x : to_out ? spare : out) + start;
  status += size_t{blockIdx.x} * kBins + threadIdx.x;
  if (!last && threadIdx.x < kBins) status[(number + 1) % 2 * words] = 0;
  const int count = size - start < kTile ? size - start : kTile;
  sweep_tile(from, count, survey, status + number % 2 * words, pass, to_out ? out : spare);
}
