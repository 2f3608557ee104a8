#pragma once

// The fragments' layout is that of mma.m16n8k8 in NVIDIA's PTX manual.
static void mma_tf32(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  struct Fragments { float a[4], b[2]; };
  const auto tf32 = [](unsigned bits) { return __uint_as_float(bits & 0xffffe000u); };
  const Fragments own{{tf32(a[0]), tf32(a[1]), tf32(a[2]), tf32(a[3])}, {tf32(b[0]), tf32(b[1])}};
  const Fragments* lanes = gather(own);
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
    double sum = d[i];
    for (int k = 0; k < 8; ++k) {
      sum += double{lanes[4 * row + k % 4].a[i / 2 + k / 4 * 2]} * lanes[4 * column + k % 4].b[k / 4];
    }
    d[i] = sum;
  }
}

// The fragments' layout is that of mma.m16n8k16 in NVIDIA's PTX manual.
static void mma_bf16(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  struct Fragments { unsigned a[4], b[2]; };
  const Fragments* lanes = gather(Fragments{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  for (int i = 0; i < 4; ++i) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2 + i % 2;
    double sum = d[i];
    for (int k = 0; k < 16; ++k) {
      const auto term = [&](unsigned word) { return double{__uint_as_float(word >> k % 2 * 16 << 16)}; };
      sum += term(lanes[4 * row + k / 2 % 4].a[i / 2 + k / 8 * 2]) * term(lanes[4 * column + k / 2 % 4].b[k / 8]);
    }
    d[i] = sum;
  }
}

static unsigned pack_bf16(float low, float high) {
  const auto rounded = [](unsigned bits) { return bits + 0x7fff + (bits >> 16 & 1) >> 16; };
  return rounded(__float_as_uint(low)) | rounded(__float_as_uint(high)) << 16;
}

// A copy lands only when it is waited for. An entry without a target stands for a commit.
static std::vector<std::pair<float4*, float4>> copies[1024];
static void copy_async(float4* target, const float4* source) { copies[threadIdx.x].emplace_back(target, *source); }
static void commit_copies() { copies[threadIdx.x].emplace_back(); }

template <int Pending>
static void await_copies() {
  auto& queue = copies[threadIdx.x];
  while (std::count_if(queue.begin(), queue.end(), [](auto& copy) { return !copy.first; }) > Pending) {
    if (queue.front().first) *queue.front().first = queue.front().second;
    queue.erase(queue.begin());
  }
}

static float max_or_nan(float a, float b) { return a != a ? a : b != b ? b : max(a, b); }
static float4 load_again(const float4* source) { return *source; }
static unsigned select_bits(unsigned mask, unsigned a, unsigned b) { return a & mask | b & ~mask; }
