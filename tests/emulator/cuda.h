// Enough of CUDA to run the built-in kernels on a CPU. Blocks run one after another, in order. A block's threads are
// fibers, which switch only at a barrier or a warp-wide instruction, so a missing barrier gives a wrong answer.
// A fiber starts by setcontext and then switches by _longjmp, which unlike swapcontext makes no system call.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ thread_local

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

constexpr int kSharedUnits = 99 * 1024 / 16;
thread_local float4 shared[kSharedUnits];

struct Barrier { unsigned members, arrived, round; };
struct Fiber { ucontext_t context; jmp_buf place; std::vector<char> stack; bool started, done; };
static Barrier block_barrier, warp_barriers[32];
static Fiber fibers[1024];
static jmp_buf scheduler;
static std::function<void()> kernel_body;

static void open_if_full(Barrier& barrier) {
  if (barrier.arrived == barrier.members) barrier.arrived = 0, ++barrier.round;
}

static void wait_at(Barrier& barrier) {
  const unsigned round = barrier.round;
  ++barrier.arrived;
  open_if_full(barrier);
  while (barrier.round == round) {
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
  }
}

static void run_fiber() {
  kernel_body();
  fibers[threadIdx.x].done = true;
  --block_barrier.members;
  open_if_full(block_barrier);
  _longjmp(scheduler, 1);
}

static void resume(Fiber& fiber) {
  if (_setjmp(scheduler)) return;
  if (std::exchange(fiber.started, true)) _longjmp(fiber.place, 1);
  setcontext(&fiber.context);
}

// Says whether the block kept within the shared memory that it asked for.
static bool run_block(size_t shared_bytes) {
  std::memset(shared, 0xff, sizeof shared);
  block_barrier = {blockDim.x};
  std::fill_n(warp_barriers, 32, Barrier{32});
  for (Fiber* fiber = fibers; fiber < fibers + blockDim.x; ++fiber) {
    fiber->stack.resize(64 << 10);
    fiber->started = fiber->done = false;
    getcontext(&fiber->context);
    fiber->context.uc_stack = {.ss_sp = fiber->stack.data(), .ss_size = fiber->stack.size()};
    makecontext(&fiber->context, run_fiber, 0);
  }
  while (block_barrier.members) {
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
      if (!fibers[threadIdx.x].done) resume(fibers[threadIdx.x]);
    }
  }
  const char* bytes = reinterpret_cast<const char*>(shared);
  return shared_bytes <= sizeof shared &&
         std::all_of(bytes + shared_bytes, bytes + sizeof shared, [](char byte) { return byte == '\xff'; });
}

// Every argument arrives as 64 bits, and a float as those of a double.
template <typename T>
static T argument(long long bits) {
  if constexpr (std::is_floating_point_v<T>) return std::bit_cast<double>(bits);
  else return (T)bits;
}

template <typename... Parameters>
static bool launch(void (*kernel)(Parameters...), unsigned grid, unsigned block, size_t shared_bytes, long long* args) {
  kernel_body = [=] {
    [=]<size_t... I>(std::index_sequence<I...>) { kernel(argument<Parameters>(args[I])...); }
    (std::index_sequence_for<Parameters...>{});
  };
  gridDim.x = grid, blockDim.x = block;
  for (blockIdx.x = 0; blockIdx.x < grid; ++blockIdx.x) {
    if (!run_block(shared_bytes)) return false;
  }
  return true;
}

using std::max;
using std::min;
static void __syncthreads() { wait_at(block_barrier); }
static void __syncwarp() { wait_at(warp_barriers[threadIdx.x / 32]); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static float __uint_as_float(unsigned value) { return __builtin_bit_cast(float, value); }
template <typename T> static T __ldg(const T* address) { return *address; }
template <typename T> static T __ldcg(const T* address) { return *address; }
template <typename T> static T atomicAdd(T* address, T value) { return std::exchange(*address, *address + value); }
template <typename T> static void atomicMax(T* address, T value) { *address = max(*address, value); }
static float rsqrtf(float value) { return 1 / std::sqrt(value); }
static int __popc(unsigned value) { return std::popcount(value); }
static int __clz(unsigned value) { return std::countl_zero(value); }

static bool __syncthreads_or(bool vote) {
  static bool votes[1024];
  votes[threadIdx.x] = vote;
  __syncthreads();
  const bool any = std::count(votes, votes + blockDim.x, true);
  __syncthreads();
  return any;
}

static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

// Each lane's value. Two buffers take turns, so that a lane that runs ahead overwrites nothing that is being read.
template <typename T>
static const T* gather(const T& value) {
  static T values[2][1024];
  T* all = values[warp_barriers[threadIdx.x / 32].round % 2];
  all[threadIdx.x] = value;
  __syncwarp();
  return all + threadIdx.x / 32 * 32;
}

template <typename T>
static T __shfl_xor_sync(unsigned, T value, int bits) { return gather(value)[threadIdx.x % 32 ^ bits]; }
template <typename T> static T __shfl_sync(unsigned, T value, int lane) { return gather(value)[lane]; }

template <typename T>
static T __shfl_up_sync(unsigned, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return gather(value)[lane < distance ? lane : lane - distance];
}

static unsigned __ballot_sync(unsigned, bool vote) {
  const bool* votes = gather(vote);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= unsigned{votes[lane]} << lane;
  return lanes;
}
