// A ring of STAGES buffers in shared memory. One warp fills each with a block of 128 values of ROWS activations and
// COLUMNS weights, and with their scales. The other warps empty them.
#pragma once
#include "_hopper.cuh"

constexpr int kBlock = 128;
constexpr int kWeightScales = (COLUMNS + kBlock - 1) / kBlock;

struct Problem {
  const TensorMap &a, &b;
  const float *a_scale, *b_scale;  // [blocks][m] and [n / 128][blocks]
  int m, n, blocks;
};

struct Position {
  unsigned stage = 0, parity = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// The swizzle repeats every 1,024 bytes, so each tile must start on a multiple of that.
struct Stages {
  unsigned char a[STAGES][ROWS][kBlock], b[STAGES][COLUMNS][kBlock];
  // The activations', then the weights'.
  alignas(16) float scales[STAGES][ROWS + 4];
  Barrier full[STAGES], empty[STAGES];

  __device__ __forceinline__ void init(int consumer_warps) {
    if (threadIdx.x < STAGES) {
      init_barrier(full[threadIdx.x], 32 + 1);
      init_barrier(empty[threadIdx.x], consumer_warps);
      publish_to_copy_engine();
    }
    __syncthreads();
  }

  __device__ __forceinline__ void fill(Position at, const Problem& problem, int row, int column, int block) {
    const int lane = threadIdx.x % 32;
    await(empty[at.stage], at.parity ^ 1);
    if (elected()) {
      arrive_expecting(full[at.stage], (ROWS + COLUMNS) * kBlock);
      load_tile(b[at.stage], problem.b, column, block * kBlock, full[at.stage]);
      load_tile(a[at.stage], problem.a, row, block * kBlock, full[at.stage]);
    }
    // The copy engine would need m to be a multiple of 4. Rows past the end repeat the last scale.
    const float* by_row = problem.a_scale + static_cast<size_t>(block) * problem.m;
#pragma unroll
    for (int i = 0; i < ROWS; i += 32) {
      if (i + lane < ROWS) copy_word(&scales[at.stage][i + lane], by_row + min(row + i + lane, problem.m - 1));
    }
    if (lane < kWeightScales) {
      const size_t of_weights = min(column + lane * kBlock, problem.n - 1) / kBlock;
      copy_word(&scales[at.stage][ROWS + lane], problem.b_scale + of_weights * problem.blocks + block);
    }
    arrive_after_words(full[at.stage]);
  }

  __device__ __forceinline__ void release(Position at) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) arrive(empty[at.stage]);
  }
};
