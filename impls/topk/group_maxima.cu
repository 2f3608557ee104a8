// The k largest values of a row lie in the k groups with the largest maxima. So one pass at the speed of a bare read
// leaves 1/64 of the row to select from, and then k groups to read again. Neither count depends on the values, so
// sorted and constant rows cost what random ones do.
constexpr int kMostK = 64;
// A group is what four neighbouring lanes load in four rounds of 16 bytes. Its maximum then takes only two shuffles,
// and reading it again takes whole sectors.
constexpr int kReaders = 256, kLanes = 4, kRounds = 4;
constexpr int kGroupUnits = kLanes * kRounds, kChunkGroups = kReaders / kLanes;
constexpr int kWarps = THREADS / 32;
constexpr int kUnits = kMostK * kGroupUnits / THREADS;

// Keys order as the values do, with NaN on top as in torch. No value has the key 0, which stands for none.
__device__ __forceinline__ unsigned key_of(float value) {
  const unsigned bits = __float_as_uint(value);
  return (bits ^ (static_cast<int>(bits) >> 31 | 0x80000000u)) | -(value != value);
}

__device__ __forceinline__ float value_of(unsigned key) {
  return __uint_as_float(key ^ (static_cast<int>(~key) >> 31 | 0x80000000u));
}

__device__ __forceinline__ int column_of(unsigned group, unsigned unit) {
  const unsigned round = group / kChunkGroups * kRounds + unit / kLanes;
  return 4 * (round * kReaders + group % kChunkGroups * kLanes + unit % kLanes);
}

// Columns past the end are clamped and not skipped, since a branch would keep the loads from overlapping.
template <int N>
__device__ __forceinline__ void load_keys(const float* row, int cols, const int (&columns)[N],
                                          unsigned (&keys)[4 * N]) {
  float4 units[N];
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const auto single = [&](int j) { return row[min(columns[i] + j, cols - 1)]; };
    units[i] = ALIGNED ? *reinterpret_cast<const float4*>(row + min(columns[i], cols - 4))
                       : float4{single(0), single(1), single(2), single(3)};
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float values[] = {units[i].x, units[i].y, units[i].z, units[i].w};
#pragma unroll
    for (int j = 0; j < 4; ++j) keys[4 * i + j] = key_of(values[j]) & (columns[i] + (ALIGNED ? 0 : j) - cols) >> 31;
  }
}

extern "C" __global__ void __launch_bounds__(kReaders)
    find_maxima(const float* __restrict__ x, unsigned* __restrict__ maxima, int cols, unsigned chunks) {
  const size_t row = blockIdx.x / chunks;
  const unsigned group = blockIdx.x % chunks * kChunkGroups + threadIdx.x / kLanes;
  int columns[kRounds];
  unsigned keys[4 * kRounds], largest = 0;
#pragma unroll
  for (int i = 0; i < kRounds; ++i) columns[i] = column_of(group, i * kLanes + threadIdx.x % kLanes);
  load_keys(x + row * cols, cols, columns, keys);
#pragma unroll
  for (int i = 0; i < 4 * kRounds; ++i) largest = max(largest, keys[i]);
  largest = max(largest, __shfl_xor_sync(~0u, largest, 1));
  largest = max(largest, __shfl_xor_sync(~0u, largest, 2));
  if (threadIdx.x % kLanes == 0) maxima[row * chunks * kChunkGroups + group] = largest;
}

__device__ __forceinline__ unsigned sum_of_lower_lanes(unsigned own) {
  unsigned sum = own;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const unsigned lower = __shfl_up_sync(~0u, sum, distance);
    if (threadIdx.x % 32 >= distance) sum += lower;
  }
  return sum - own;
}

struct alignas(16) Selection {
  unsigned counts[4][256];  // of each byte of the keys, from 255 down; they must start at 0
  unsigned warp_totals[kWarps];
};

// Calls take(slot, i) for the block's k largest keys, with the slots from 0 to k - 1. Of equal keys it takes the same
// ones on every call.
template <int N, typename Take>
__device__ __forceinline__ void take_largest(const unsigned (&keys)[N], int k, Selection& selection, Take take) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  // The leading bytes of the k-th largest key, and how many of the keys that start with them are wanted.
  unsigned prefix = 0, wanted = k, shift = 32;
  for (bool all_wanted = false; shift > 0 && !all_wanted;) {
    shift -= 8;
    unsigned* counts = selection.counts[shift / 8];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (keys[i] >> shift >> 8 == prefix) atomicAdd(counts + (~keys[i] >> shift & 255), 1u);
    }
    __syncthreads();
    // Every warp finds the byte for itself, which saves a barrier.
    const uint4* eight = reinterpret_cast<uint4*>(counts) + 2 * lane;
    const uint4 first = eight[0], second = eight[1];
    const unsigned own[] = {first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w};
    unsigned above = sum_of_lower_lanes(own[0] + own[1] + own[2] + own[3] + own[4] + own[5] + own[6] + own[7]);
    unsigned passed = 0, left = 0, equal = 0;
#pragma unroll
    for (int i = 0; i < 8; above += own[i++]) {
      const bool reached = above < wanted;
      passed += reached, left = reached ? wanted - above : left, equal = reached ? own[i] : equal;
    }
    const int last = 31 - __clz(__ballot_sync(~0u, passed > 0));
    prefix = prefix << 8 | (256 - 8 * last - __shfl_sync(~0u, passed, last));
    wanted = __shfl_sync(~0u, left, last), all_wanted = __shfl_sync(~0u, equal, last) == wanted;
  }

  // One scan numbers both the larger keys, in the upper half of a word, and those that share the prefix.
  unsigned own = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) own += keys[i] >> shift > prefix ? 1 << 16 : keys[i] >> shift == prefix;
  unsigned before = sum_of_lower_lanes(own);
  if (lane == 31) selection.warp_totals[warp] = before + own;
  __syncthreads();
#pragma unroll
  for (int lower = 0; lower < kWarps; ++lower) before += lower < warp ? selection.warp_totals[lower] : 0;
  unsigned larger = before >> 16, equal = k - wanted + (before & 0xffff);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const unsigned slot = keys[i] >> shift > prefix ? larger++ : keys[i] >> shift == prefix ? equal++ : k;
    if (slot < k) take(slot, i);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS)
    select_largest(const float* __restrict__ x, const unsigned* __restrict__ maxima, float* __restrict__ values,
                   long long* __restrict__ indices, int cols, int groups, int k) {
  __shared__ Selection selections[2];
  __shared__ unsigned chosen_groups[kMostK];
  // Each is a key above its column's complement, so that no two are equal.
  __shared__ unsigned long long winners[kMostK];
  const size_t row = blockIdx.x;

  unsigned largest[MAXIMA];
#pragma unroll
  for (int i = 0; i < MAXIMA; ++i) {
    const int group = i * THREADS + threadIdx.x;
    largest[i] = group < groups ? maxima[row * groups + group] : 0;
  }
  for (int i = threadIdx.x; i < sizeof selections / 16; i += THREADS) reinterpret_cast<uint4*>(selections)[i] = {};
  if (threadIdx.x < kMostK) winners[threadIdx.x] = 0;
  __syncthreads();
  take_largest(largest, k, selections[0], [&](int slot, int i) { chosen_groups[slot] = i * THREADS + threadIdx.x; });

  int columns[kUnits];
  unsigned keys[4 * kUnits];
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    const int slot = (i * THREADS + threadIdx.x) / kGroupUnits;
    columns[i] = slot < k ? column_of(chosen_groups[slot], threadIdx.x % kGroupUnits) : cols;
  }
  load_keys(x + row * cols, cols, columns, keys);
  take_largest(keys, k, selections[1], [&](int slot, int i) {
    winners[slot] = static_cast<unsigned long long>(keys[i]) << 32 | ~static_cast<unsigned>(columns[i / 4] + i % 4);
  });

  // Neighbouring lanes share the count of the winners that beat one of them, which is its place in the result.
  constexpr int kCounters = THREADS / kMostK;
  const unsigned long long winner = winners[threadIdx.x / kCounters];
  unsigned rank = 0;
#pragma unroll
  for (int i = 0; i < kMostK; i += kCounters) rank += winners[i + threadIdx.x % kCounters] > winner;
#pragma unroll
  for (int distance = 1; distance < kCounters; distance *= 2) rank += __shfl_xor_sync(~0u, rank, distance);
  if (threadIdx.x % kCounters == 0 && rank < k) {
    values[row * k + rank] = value_of(winner >> 32);
    indices[row * k + rank] = ~static_cast<unsigned>(winner);
  }
}
