// A block takes HEADS query heads of one sequence and one chunk of its keys, and each warp takes 16 keys at a time.
//
// Keys and values go from memory straight into the tensor cores' operands. A dot product may take its terms in any
// order, and the columns of the result may come in any order, so each lane can load whole 16-byte units. The main loop
// then needs no shared memory and no barrier, and a warp that waits has 16 keys and values on their way.
//
// The warps' results are merged in shared memory. The last block of a sequence to finish merges those of the blocks.
#include "_instructions.cuh"

constexpr int kThreads = 32 * WARPS;
constexpr int kStep = 16, kShares = CLUSTER * WARPS, kStride = kShares * kStep;
constexpr int kRowUnits = DIM / 8;
// Most models have at most 8 heads to a group, and an MMA has 16 rows. So that no register holds padding, the scores'
// lower rows take the same heads on other dimensions, and the values are summed as a transpose, with heads as columns.
constexpr int kHalves = (HEADS + 7) / 8;
// Scores are in powers of 2.
constexpr float kScale = 1.4426950408889634f * (DIM == 64 ? 0.125f : DIM == 128 ? 0.08838834764831845f : 0.0625f);
// With -inf, a warp that has no keys would subtract it from itself.
constexpr float kLeast = -3e38f;
// A partial result of one head is DIM values that are not yet divided, and a unit with the largest score and the sum.
constexpr int kQuads = DIM / 4, kPitch = kQuads + 1;

extern __shared__ float4 shared[];

struct Partial {
  float4 values;
  float largest, sum;
};

// Four values of one head, from `count` partial results that lie HEADS rows apart.
template <int Together, typename Load>
__device__ __forceinline__ Partial merge(const float4* row, int quad, int count, Load load) {
  Partial total{{}, kLeast, 0};
  for (int first = 0; first < count; first += Together) {
    float4 values[Together], tails[Together];
    float largest = total.largest;
#pragma unroll
    for (int i = 0; i < Together; ++i) {
      const float4* other = row + (first + i) * HEADS * kPitch;
      values[i] = first + i < count ? load(other + quad) : float4{};
      tails[i] = first + i < count ? load(other + kQuads) : float4{kLeast};
    }
#pragma unroll
    for (int i = 0; i < Together; ++i) largest = fmaxf(largest, tails[i].x);
    const float kept = fast_exp2(total.largest - largest);
    float4& sums = total.values;
    total = {{sums.x * kept, sums.y * kept, sums.z * kept, sums.w * kept}, largest, total.sum * kept};
#pragma unroll
    for (int i = 0; i < Together; ++i) {
      const float weight = fast_exp2(tails[i].x - largest);
      sums.x += weight * values[i].x, sums.y += weight * values[i].y;
      sums.z += weight * values[i].z, sums.w += weight * values[i].w;
      total.sum += weight * tails[i].y;
    }
  }
  return total;
}

__device__ __forceinline__ void store_result(uint2* target, const Partial& total) {
  // The sum is at least 1, unless the sequence is empty, as the padding of a batch is. That gets zeros.
  const float factor = 1 / fmaxf(total.sum, 1e-30f);
  const float4 sums = total.values;
  *target = {pack_bf16(sums.x * factor, sums.y * factor), pack_bf16(sums.z * factor, sums.w * factor)};
}

// What a warp has so far of each 8 heads, as lane 4 g + t holds it.
struct Running {
  // [64 dimensions][w][2 e + n] is dimension 8 g + 2 w + e of head 2 t + n.
  float values[kHalves][DIM / 64][4][4];
  // Of head g. The sum is that of the lane's own keys.
  float largest[kHalves], sum[kHalves];
};

using Queries = unsigned[kHalves][DIM / 32][4];
using Keys = unsigned[2][DIM / 32][4];
using Values = unsigned[4][DIM / 64][4];
using Weights = unsigned[kHalves][2];

// Which of a step's keys a lane has the scores and the values of.
__device__ __forceinline__ int key_of(int i) { return i / 2 * 8 + 2 * (threadIdx.x % 4) + i % 2; }

// Lane i has the cache's row for key i of the step, of which `count` are in the sequence.
struct Step {
  unsigned slot, pitch;
  int count;

  // The last key stands in for those past the end, since a branch would keep the loads from overlapping.
  __device__ __forceinline__ size_t offset_of(int key) const {
    return size_t{__shfl_sync(~0u, slot, min(key, count - 1))} * pitch;
  }

  __device__ __forceinline__ void load(Keys& keys, const uint4* cache) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4* row = cache + offset_of(8 * i + threadIdx.x % 32 / 4) + threadIdx.x % 4;
#pragma unroll
      for (int j = 0; j < DIM / 32; ++j) load_once(keys[i][j], row + 4 * j);
    }
  }

  __device__ __forceinline__ void load(Values& values, const uint4* cache) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4* row = cache + offset_of(key_of(i)) + threadIdx.x % 32 / 4;
#pragma unroll
      for (int j = 0; j < DIM / 64; ++j) load_once(values[i][j], row + 8 * j);
    }
  }
};

__device__ __forceinline__ void weigh(Running& running, const Queries& queries, const Keys& keys, int count,
                                      Weights& weights) {
  const int t = threadIdx.x % 4;
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    float upper[2][4] = {}, lower[2][4] = {}, own[4], largest = running.largest[half];
#pragma unroll
    for (int i = 0; i < DIM / 16; ++i) {
      const unsigned(&key)[4] = keys[i % 2][i / 2];
      mma_bf16(upper[i % 2], queries[half][i / 2], {key[0], key[1]});
      mma_bf16(lower[i % 2], queries[half][i / 2], {key[2], key[3]});
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float score = (upper[i / 2][i % 2] + lower[i / 2][2 + i % 2]) * kScale;
      own[i] = key_of(i) < count ? score : __uint_as_float(0xff800000u);
      largest = fmaxf(largest, own[i]);
    }
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, 2));
    const float kept = fast_exp2(running.largest[half] - largest);
#pragma unroll
    for (int i = 0; i < 4; ++i) own[i] = fast_exp2(own[i] - largest);
    running.largest[half] = largest;
    running.sum[half] = running.sum[half] * kept + (own[0] + own[1] + own[2] + own[3]);
    weights[half][0] = pack_bf16(own[0], own[1]), weights[half][1] = pack_bf16(own[2], own[3]);
    const float factors[] = {__shfl_sync(~0u, kept, 8 * t), __shfl_sync(~0u, kept, 8 * t + 4)};
#pragma unroll
    for (int i = 0; i < DIM / 4; ++i) running.values[half][i / 16][i / 4 % 4][i % 4] *= factors[i % 2];
  }
}

__device__ __forceinline__ void add_values(Running& running, const Weights& weights, Values& values, int count) {
  // A weight of 0 would turn an infinity into NaN.
  if (count < kStep) {
#pragma unroll
    for (int i = 0; i < DIM / 4; ++i) values[i % 4][i / 16][i / 4 % 4] &= key_of(i % 4) < count ? ~0u : 0;
  }
#pragma unroll
  for (int i = 0; i < DIM / 16; ++i) {
    // An operand's word holds one dimension of two keys, and a loaded word two dimensions of one key.
    const auto pair = [&](int key, int e) {
      return __byte_perm(values[key][i / 4][i % 4], values[key + 1][i / 4][i % 4], e ? 0x7632 : 0x5410);
    };
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      mma_bf16(running.values[half][i / 4][i % 4], {pair(0, 0), pair(0, 1), pair(2, 0), pair(2, 1)}, weights[half]);
    }
  }
}

// A cluster works as one large block, whose first block merges the results. That takes a microsecond less than going
// through L2 with a ticket.
#if CLUSTER > 1
#include "_cluster.cuh"
#define IN_CLUSTERS __cluster_dims__(CLUSTER, 1, 1)

__device__ __forceinline__ Inbox& inbox() { return *reinterpret_cast<Inbox*>(shared + kShares * HEADS * kPitch); }
__device__ __forceinline__ void prepare_shares() { open_inbox(inbox()); }
__device__ __forceinline__ void share(float4* place, float4 unit) { send_to_first(place, unit, inbox()); }
__device__ __forceinline__ void await_shares() {
  if (blockIdx.x % CLUSTER == 0) await_inbox(inbox(), sizeof(float4) * kShares * HEADS * kPitch);
}
#else
#define IN_CLUSTERS

__device__ __forceinline__ void prepare_shares() {}
__device__ __forceinline__ void share(float4* place, float4 unit) { *place = unit; }
__device__ __forceinline__ void await_shares() { __syncthreads(); }
#endif

__device__ __forceinline__ void share_with_block(const Running& running, int warp) {
#if CLUSTER > 1
  await_cluster();
#endif
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    float sum = running.sum[half];
    sum += __shfl_xor_sync(~0u, sum, 1);
    sum += __shfl_xor_sync(~0u, sum, 2);
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    float4* rows = shared + (warp * HEADS + 8 * half) * kPitch;
    if (t == 0 && 8 * half + g < HEADS) share(rows + g * kPitch + kQuads, {running.largest[half], sum});
#pragma unroll
    for (int i = 0; i < DIM / 16; ++i) {
      const int n = i % 2, w = i & 2, j = i / 4;
      const float(&sums)[4][4] = running.values[half][j];
      if (8 * half + 2 * t + n >= HEADS) continue;
      const float4 four{sums[w][n], sums[w][2 + n], sums[w + 1][n], sums[w + 1][2 + n]};
      share(rows + (2 * t + n) * kPitch + 16 * j + 2 * g + w / 2, four);
    }
  }
  await_shares();
}

extern "C" __global__ void __launch_bounds__(kThreads, RESIDENT) IN_CLUSTERS
    attend(const uint4* __restrict__ q, const uint4* k_cache, const uint4* v_cache, const int* __restrict__ block_table,
           const int* __restrict__ lengths, uint2* __restrict__ out, float4* partials, unsigned* tickets,
           unsigned kv_heads, unsigned group, int width, int chunk, unsigned chunks) {
  // Blocks that start together take the heads of the same keys, which lie side by side in a page.
  const unsigned per_group = (group + HEADS - 1) / HEADS, per_sequence = kv_heads * per_group;
  const unsigned cluster = blockIdx.x / CLUSTER, within = cluster % per_sequence;
  const unsigned own_chunk = cluster / per_sequence % chunks;
  const size_t sequence = cluster / per_sequence / chunks, kv_head = within / per_group;
  const int heads = min(HEADS, static_cast<int>(group - within % per_group * HEADS));
  const size_t first_head = (sequence * kv_heads + kv_head) * group + within % per_group * HEADS;

  // The first look-up does not wait for the length, so the keys are only one trip to memory away.
  const int* pages = block_table + sequence * width;
  const auto look_up = [&](int first) {
    return load_now(pages + min((first + threadIdx.x % kStep) / PAGE, width - 1u));
  };
  const int warp = blockIdx.x % CLUSTER * WARPS + __shfl_sync(~0u, threadIdx.x / 32, 0);
  int first = own_chunk * chunk + warp * kStep;
  const unsigned first_page = look_up(first);
  unsigned page = look_up(first + kStride);
  Queries queries = {};
#pragma unroll
  for (int i = 0; i < kHalves * DIM / 32; ++i) {
    const int half = i / (DIM / 32), j = i % (DIM / 32), head = 8 * half + threadIdx.x % 32 / 4;
    const uint4 unit = q[(first_head + min(head, heads - 1)) * kRowUnits + 4 * j + threadIdx.x % 4];
    unsigned(&words)[4] = queries[half][j];
    words[0] = unit.x, words[1] = unit.z, words[2] = unit.y, words[3] = unit.w;
  }
  const int length = min(lengths[sequence], width * PAGE), end = min(length, static_cast<int>(own_chunk + 1) * chunk);

  Running running = {};
#pragma unroll
  for (int half = 0; half < kHalves; ++half) running.largest[half] = kLeast;
  const auto step_at = [&](int first, unsigned page) {
    return Step{page * PAGE + (first + threadIdx.x % kStep) % PAGE, kv_heads * kRowUnits, end - first};
  };
  k_cache += kv_head * kRowUnits, v_cache += kv_head * kRowUnits;
  Keys keys;
  Values values;
  if (first < end) step_at(first, first_page).load(keys, k_cache), step_at(first, first_page).load(values, v_cache);
  prepare_shares();
  // The registers of each operand are loaded again as soon as they have been used.
#pragma unroll 1
  for (; first < end; first += kStride) {
    const Step next = step_at(first + kStride, page);
    page = look_up(first + 2 * kStride);
    Weights weights;
    weigh(running, queries, keys, end - first, weights);
    if (next.count > 0) next.load(keys, k_cache);
    add_values(running, weights, values, end - first);
    if (next.count > 0) next.load(values, v_cache);
  }
  const int used_chunks = max((length + chunk - 1) / chunk, 1);
  if (own_chunk >= used_chunks) return;
  share_with_block(running, warp);
  if (blockIdx.x % CLUSTER > 0) return;

  const size_t owner = sequence * per_sequence + within;
  partials += owner * chunks * HEADS * kPitch;
  for (int i = threadIdx.x; i < heads * kQuads; i += kThreads) {
    const int head = i / kQuads, quad = i % kQuads;
    const auto from_shared = [](const float4* at) { return *at; };
    const Partial total = merge<(kShares < 8 ? kShares : 8)>(shared + head * kPitch, quad, kShares, from_shared);
    if (used_chunks == 1) {
      store_result(out + first_head * kQuads + i, total);
    } else {
      float4* row = partials + (own_chunk * HEADS + head) * kPitch;
      row[quad] = total.values;
      if (quad == 0) row[kQuads] = {total.largest, total.sum};
    }
  }
  if (used_chunks == 1) return;
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && draw_ticket(tickets + owner, used_chunks - 1) == used_chunks - 1)) return;
  for (int i = threadIdx.x; i < heads * kQuads; i += kThreads) {
    const auto from_l2 = [](const float4* at) { return __ldcg(at); };
    const Partial total = merge<8>(partials + i / kQuads * kPitch, i % kQuads, used_chunks, from_l2);
    store_result(out + first_head * kQuads + i, total);
  }
}
