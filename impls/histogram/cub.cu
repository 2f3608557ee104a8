#include <cub/device/device_histogram.cuh>

constexpr int kBins = 256;

// Without scratch memory this only says how much of it the histogram needs.
extern "C" int histogram(void* scratch, size_t* scratch_bytes, const unsigned char* x, int size, int* counts,
                         cudaStream_t stream) {
  return cub::DeviceHistogram::HistogramEven(scratch, *scratch_bytes, x, counts, kBins + 1, 0, kBins, size, stream);
}
