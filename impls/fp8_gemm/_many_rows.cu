// A persistent block on each SM takes tiles of 128 activations by COLUMNS weights, with one warpgroup for each 64 rows.
//
// The tensor cores' sum over one block of k must be scaled before it joins the total, so both are in registers. That
// leaves room for the sums of only 128 weights at a time. While one warpgroup scales, the other multiplies.
#define ROWS 128
#define WIDTH 128
#include "_stages.cuh"
#include "_wgmma.cuh"

constexpr int kWarps = 8, kHalves = COLUMNS / WIDTH;
// Tiles that run together cover this many rows of tiles, and so share most of their inputs in L2.
constexpr int kGroup = 16;

struct Buffers {
  // Each warp fills a piece of 16 x 64 results while the copy engine stores the one before.
  unsigned results[kWarps][kHalves][16][32];
  Stages stages;
};

extern __shared__ __align__(1024) unsigned char shared[];

using Totals = float[kHalves][WIDTH / 8][4];

struct Tiles {
  int down, across;

  __device__ __forceinline__ int2 corner(int tile) const {
    const int first = tile / (kGroup * across) * kGroup, within = tile % (kGroup * across);
    const int height = min(down - first, kGroup);
    return {(first + within % height) * ROWS, within / height * COLUMNS};
  }
};

struct Factors {
  float of_rows[2], of_weights[kHalves];
};

__device__ __forceinline__ Factors await_factors(Stages& stages, Position at, int warp) {
  await(stages.full[at.stage], at.parity);
  const float *scales = stages.scales[at.stage], *own = scales + 16 * warp + threadIdx.x % 32 / 4;
  Factors factors{{own[0], own[8]}};
#pragma unroll
  for (int half = 0; half < kHalves; ++half) factors.of_weights[half] = scales[ROWS + half];
  return factors;
}

// Whatever a warpgroup does between two products is time in which the other must keep the tensor cores busy. So the
// next stage's scales are loaded during a product, and the addresses are worked out beforehand.
__device__ __forceinline__ void add_blocks(Stages& stages, Position& at, int warp, int blocks, Totals& totals) {
  const unsigned first_a = __shfl_sync(~0u, operand(stages.a[0][warp / 4 * 64]), 0);
  const unsigned first_b = __shfl_sync(~0u, operand(stages.b), 0);
  Factors next = await_factors(stages, at, warp);
#pragma unroll 4
  for (int block = 0; block < blocks; ++block) {
    const Position own = at;
    const Factors factors = next;
    at.advance();
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      Sums sums;
      start_product(sums, first_a + own.stage * ROWS * 8, first_b + (own.stage * COLUMNS + half * WIDTH) * 8);
      if (half == kHalves - 1) next = await_factors(stages, block + 1 < blocks ? at : own, warp);
      const float of_weights = factors.of_weights[half];
      const float both[] = {factors.of_rows[0] * of_weights, factors.of_rows[1] * of_weights};
      await_product(sums);
      if (half == kHalves - 1) stages.release(own);
#pragma unroll
      for (int i = 0; i < WIDTH / 2; ++i) totals[half][i / 4][i % 4] += sums[i / 4][i % 4] * both[i % 4 / 2];
    }
  }
}

__device__ __forceinline__ void store(const Totals& totals, unsigned (&pieces)[kHalves][16][32], const TensorMap& out,
                                      int row, int column) {
  const int lane = threadIdx.x % 32, g = lane / 4;
#pragma unroll
  for (int piece = 0; piece < COLUMNS / 64; ++piece) {
    await_stores<kHalves - 1>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float* pair = totals[piece / 2][piece % 2 * 8 + i / 2] + i % 2 * 2;
      pieces[piece % kHalves][i % 2 * 8 + g][(i / 2 ^ g) * 4 + lane % 4] = pack_bf16(pair[0], pair[1]);
    }
    publish_to_copy_engine();
    __syncwarp();
    if (lane == 0) store_tile(out, row, column + 64 * piece, pieces[piece % kHalves]);
  }
}

extern "C" __global__ void __launch_bounds__(32 * kWarps + 128, 1)
    multiply(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap out, const float* a_scale, const float* b_scale, int m, int n,
             int blocks) {
  Buffers& buffers = *reinterpret_cast<Buffers*>(shared);
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const Tiles tiles{(m + ROWS - 1) / ROWS, (n + COLUMNS - 1) / COLUMNS};
  if (threadIdx.x == 32 * kWarps) prefetch_map(b), prefetch_map(a), prefetch_map(out);
  buffers.stages.init(kWarps);
  Position at;

  // Registers pass only between whole warpgroups, so the warp that loads has three idle ones beside it.
  if (warp >= kWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp > kWarps) return;
    const Problem problem{a, b, a_scale, b_scale, m, n, blocks};
    for (int tile = blockIdx.x; tile < tiles.down * tiles.across; tile += gridDim.x) {
      const int2 corner = tiles.corner(tile);
#pragma unroll 1
      for (int block = 0; block < blocks; ++block, at.advance()) {
        buffers.stages.fill(at, problem, corner.x, corner.y, block);
      }
    }
    await_words();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    for (int tile = blockIdx.x; tile < tiles.down * tiles.across; tile += gridDim.x) {
      Totals totals = {};
      add_blocks(buffers.stages, at, warp, blocks, totals);
      const int2 corner = tiles.corner(tile);
      store(totals, buffers.results[warp], out, corner.x + 16 * warp, corner.y);
    }
    await_stores<0>();
  }
}
