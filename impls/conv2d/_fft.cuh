// A whole FFT in one thread's registers. Every loop unrolls and every root is a constant, so no index is left at run
// time, and a transform needs no shuffle, barrier or table in memory.
#pragma once

template <int N>
struct Roots {
  float cos[N], sin[N];

  // The library's functions are not constexpr. The series is good to 1e-15 over half a turn each way.
  __host__ __device__ constexpr Roots() : cos(), sin() {
    for (int k = 0; k < N; ++k) {
      const double angle = 6.283185307179586477 * (2 * k > N ? k - N : k) / N;
      double term = 1, sums[4] = {};
      for (int power = 0; power < 32; ++power) {
        sums[power % 4] += term;
        term *= angle / (power + 1);
      }
      cos[k] = static_cast<float>(sums[0] - sums[2]);
      sin[k] = static_cast<float>(sums[1] - sums[3]);
    }
  }
};

__device__ __forceinline__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ __forceinline__ float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ __forceinline__ float2 scaled(float2 a, float factor) { return {a.x * factor, a.y * factor}; }
__device__ __forceinline__ float2 conjugate(float2 a) { return {a.x, -a.y}; }

// Times i for Sign = 1, and times -i for Sign = -1.
template <int Sign>
__device__ __forceinline__ float2 quarter_turn(float2 a) {
  return Sign > 0 ? float2{-a.y, a.x} : float2{a.y, -a.x};
}

// An odd length, from the definition. Inputs j and N - j meet the same cosine, which halves the products.
template <int Sign, int N, int Stride>
__device__ __forceinline__ void odd_dft(const float2* in, float2* out) {
  constexpr Roots<N> roots;
  out[0] = in[0];
#pragma unroll
  for (int k = 1; 2 * k < N; ++k) {
    out[0] = out[0] + (in[k * Stride] + in[(N - k) * Stride]);
    float2 even = in[0];
    float2 odd = scaled(in[Stride] - in[(N - 1) * Stride], roots.sin[k]);
#pragma unroll
    for (int j = 1; 2 * j < N; ++j) {
      const float2 a = in[j * Stride], b = in[(N - j) * Stride];
      even = even + scaled(a + b, roots.cos[j * k % N]);
      if (j > 1) odd = odd + scaled(a - b, roots.sin[j * k % N]);
    }
    out[k] = even + quarter_turn<Sign>(odd);
    out[N - k] = even - quarter_turn<Sign>(odd);
  }
}

// out[k] = sum over j of in[j] * exp(Sign * 2 pi i * j * k / N)
template <int Sign, int N, int Stride = 1>
__device__ __forceinline__ void fft(const float2* in, float2* out) {
  if constexpr (N % 2 == 1) {
    odd_dft<Sign, N, Stride>(in, out);
  } else {
    constexpr Roots<N> roots;
    fft<Sign, N / 2, 2 * Stride>(in, out);
    fft<Sign, N / 2, 2 * Stride>(in + Stride, out + N / 2);
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      const float2 a = out[k], b = out[k + N / 2], across = quarter_turn<Sign>(b);
      const float2 turned = k == 0 ? b : 4 * k == N ? across : scaled(b, roots.cos[k]) + scaled(across, roots.sin[k]);
      out[k] = a + turned;
      out[k + N / 2] = a - turned;
    }
  }
}

// z is the spectrum of a + ib, for real a and b. This leaves 2A[k] in z[k] and 2B[k] in z[N - k], for 0 < k < N / 2. At
// 0 and N / 2 both spectra are real, so z holds them side by side as it is. If Odd, z has only the odd frequencies of a
// spectrum twice as long, and the partner of k is N - 1 - k, from k = 0 on.
template <int Odd = 0, int N>
__device__ __forceinline__ void separate(float2 (&z)[N]) {
#pragma unroll
  for (int k = 1 - Odd; k < N / 2; ++k) {
    const float2 low = z[k], high = conjugate(z[N - Odd - k]);
    z[k] = low + high;
    z[N - Odd - k] = quarter_turn<-1>(low - high);
  }
}

// The reverse: from A[k] in z[k] and B[k] in z[N - k] to the spectrum of a + ib.
template <int N>
__device__ __forceinline__ void combine(float2 (&z)[N]) {
#pragma unroll
  for (int k = 1; k < N / 2; ++k) {
    const float2 a = z[k], b = quarter_turn<1>(z[N - k]);
    z[k] = a + b;
    z[N - k] = conjugate(a - b);
  }
}
