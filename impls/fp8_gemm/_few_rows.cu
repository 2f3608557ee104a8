// With few rows the time is that of reading the weights, which takes every SM. So the weights are the MMA's 64 rows and
// the activations its columns, of which it may have as few as 8, and a cluster of SPLITS blocks shares out k.
// The blocks add up their sums in each other's shared memory, which saves a launch and a trip to L2.
// One warpgroup only just keeps up with memory. If k is not split, TURNS of them take the stages in turn.
#define WIDTH ROWS
#include "_stages.cuh"
#include "_wgmma.cuh"

// A launch in clusters takes longer to start.
#if SPLITS > 1
#define IN_CLUSTERS __cluster_dims__(SPLITS, 1, 1)
#else
#define IN_CLUSTERS
#endif

constexpr int kWarps = COLUMNS / 16, kConsumers = kWarps * TURNS, kSenders = SPLITS * TURNS;
// The sums of one warp for 8 activations. The blocks of the cluster own these in turn.
constexpr int kPieces = kWarps * ROWS / 8, kOwned = (kPieces + SPLITS - 1) / SPLITS;

// Otherwise a warpgroup could take the last round's parity of a stage that it has not seen for this round's.
static_assert(STAGES % TURNS == 0);

struct Buffers {
  Stages stages;
  alignas(16) float received[kOwned][kSenders][32][4];
  Barrier complete;
};

extern __shared__ __align__(1024) unsigned char shared[];

using Factors = float2[ROWS / 8];

__device__ __forceinline__ void await_factors(Stages& stages, unsigned block, Factors& factors) {
  await(stages.full[block % STAGES], block / STAGES % 2);
  const float* scales = stages.scales[block % STAGES];
#pragma unroll
  for (int j = 0; j < ROWS / 8; ++j) {
    const float2 pair = reinterpret_cast<const float2*>(scales)[4 * j + threadIdx.x % 4];
    factors[j] = {pair.x * scales[ROWS], pair.y * scales[ROWS]};
  }
}

__device__ __forceinline__ void consume(Stages& stages, int warp, int blocks, float (&totals)[ROWS / 8][4]) {
  const unsigned first_b = operand(stages.b[0][warp % kWarps / 4 * 64]), first_a = operand(stages.a);
  Sums sums;
  Factors factors;
#pragma unroll 1
  for (unsigned block = warp / kWarps; block < blocks; block += TURNS) {
    const unsigned stage = block % STAGES;
    await_factors(stages, block, factors);
    start_product(sums, first_b + stage * COLUMNS * 8, first_a + stage * ROWS * 8);
    await_product(sums);
    stages.release({stage});
#pragma unroll
    for (int i = 0; i < ROWS / 2; ++i) {
      totals[i / 4][i % 4] += sums[i / 4][i % 4] * (i % 2 ? factors[i / 4].y : factors[i / 4].x);
    }
  }
}

extern "C" __global__ void __launch_bounds__(32 * kConsumers + 32) IN_CLUSTERS
    multiply(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const float* a_scale,
             const float* b_scale, unsigned short* out, int m, int n, int blocks) {
  Buffers& buffers = *reinterpret_cast<Buffers*>(shared);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const unsigned rank = blockIdx.x % SPLITS, tile = blockIdx.x / SPLITS, down = (m + ROWS - 1) / ROWS;
  const int row = tile % down * ROWS, column = tile / down * COLUMNS;
  const int first = rank * blocks / SPLITS, end = (rank + 1) * blocks / SPLITS;
  if (threadIdx.x == 32 * kConsumers) prefetch_map(b), prefetch_map(a);
  if (threadIdx.x == 0) init_barrier(buffers.complete, 1);
  buffers.stages.init(kWarps);
  const int own_pieces = (kPieces - rank + SPLITS - 1) / SPLITS;
  if (threadIdx.x == 0) arrive_expecting(buffers.complete, own_pieces * sizeof buffers.received[0]);
  if (SPLITS > 1) announce_start();

  if (warp == kConsumers) {
    const Problem problem{a, b, a_scale, b_scale, m, n, blocks};
    Position at;
#pragma unroll 1
    for (int block = first; block < end; ++block, at.advance()) buffers.stages.fill(at, problem, row, column, block);
    if (SPLITS > 1) await_cluster();
    return await_words();
  }
  if (SPLITS > 1) await_cluster();
  float own[ROWS / 8][4] = {};
  consume(buffers.stages, warp, end - first, own);
#pragma unroll
  for (int j = 0; j < ROWS / 8; ++j) {
    const unsigned piece = j * kWarps + warp % kWarps, sender = rank * TURNS + warp / kWarps;
    float* place = buffers.received[piece / SPLITS][sender][lane];
    if (SPLITS > 1) send(piece % SPLITS, place, own[j], buffers.complete);
    else *reinterpret_cast<float4*>(place) = {own[j][0], own[j][1], own[j][2], own[j][3]};
  }
  if (SPLITS > 1) await(buffers.complete, 0);
  else asm volatile("bar.sync 1, %0;" ::"n"(32 * kConsumers) : "memory");

  // A lane takes four neighbouring weights of one activation, so four lanes fill a sector of the result.
#pragma unroll
  for (int round = 0; round < kOwned; round += kConsumers) {
    const int owned = round + warp, piece = owned * SPLITS + rank, g = lane / 4, t = lane % 4;
    const int own_row = row + piece / kWarps * 8 + g, own_column = column + piece % kWarps * 16 + 4 * t;
    if (piece >= kPieces || own_row >= m || own_column >= n) continue;
    float totals[4] = {};
#pragma unroll
    for (int i = 0; i < 4 * kSenders; ++i) {
      totals[i % 4] += buffers.received[owned][i / 4][(t % 2 * 4 + i % 4) * 4 + g / 2][t / 2 * 2 + g % 2];
    }
    *reinterpret_cast<uint2*>(out + static_cast<size_t>(own_row) * n + own_column) = {pack_bf16(totals[0], totals[1]),
                                                                                      pack_bf16(totals[2], totals[3])};
  }
}
