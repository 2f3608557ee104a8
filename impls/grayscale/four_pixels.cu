// Four pixels are three 16-byte loads and one 16-byte store. A warp's loads are 48 bytes apart, so each uses a part of
// the sectors that it touches, and L1 keeps the rest for the other two.

__device__ __forceinline__ float gray(float red, float green, float blue) {
  return 0.2989f * red + 0.5870f * green + 0.1140f * blue;
}

// The first `units` threads take four pixels each, which must be aligned. The others take one of those that are left.
extern "C" __global__ void __launch_bounds__(THREADS)
    grayscale(const float* __restrict__ x, size_t units, size_t pixels, float* __restrict__ out) {
  const size_t thread = static_cast<size_t>(blockIdx.x) * THREADS + threadIdx.x;
  if (thread < units) {
    const float4* unit = reinterpret_cast<const float4*>(x) + 3 * thread;
    const float4 a = __ldg(unit), b = __ldg(unit + 1), c = __ldg(unit + 2);
    reinterpret_cast<float4*>(out)[thread] =
        float4{gray(a.x, a.y, a.z), gray(a.w, b.x, b.y), gray(b.z, b.w, c.x), gray(c.y, c.z, c.w)};
  } else if (const size_t pixel = thread + 3 * units; pixel < pixels) {
    out[pixel] = gray(x[3 * pixel], x[3 * pixel + 1], x[3 * pixel + 2]);
  }
}
