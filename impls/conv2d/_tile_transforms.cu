// Real 2-D FFTs of TILE x TILE windows, straight from the tensors into the layout of the product, and back.
//
// A block takes IMAGES neighbouring channels of one tile, with TILE / 2 threads for each. Down the image, a
// thread takes two real columns as one complex one, so the lanes of a warp read along a row. Across the image, a
// thread takes one row of that half spectrum, and neighbouring lanes take neighbouring channels, so they fill whole
// sectors of the spectra. Shared memory makes the one transposition in between.
//
// The tiles' spectra are [group of 8 channels][frequency][tile][8] complex numbers. Those of the results are
// [group][4 frequencies][tile][4][8], so that a warp reads 256 bytes in one piece. For writing, that gains nothing.
#include "_fft.cuh"

constexpr int kGroup = 8;
constexpr int kHalf = TILE / 2;
constexpr int kThreads = IMAGES * kHalf;
// The spectra of rows 0 and TILE / 2 are symmetric and share one thread. Each has two real values, and two of those
// four are stored after all the rest.
constexpr int kRegular = TILE * kHalf;
constexpr int kFrequencies = kRegular + 2;
// An odd count of 16-byte units from line to line keeps both directions free of bank conflicts.
constexpr int kPitch = kHalf + 1;
// As many blocks to an SM as leave a thread the registers for its line and about 56 more.
constexpr int kFitting = 65536 / (kThreads * (2 * TILE + 56));
constexpr int kResident = kFitting < 8 ? kFitting : 8;

extern __shared__ float4 shared[];

struct Tiling {
  int size;    // of the tensor that is cut up
  int kept;    // the step from tile to tile
  int across;  // tiles in each direction
};

// The channels of one row that a block works on.
struct Share {
  int row, first_channel;
  long long offset, step;  // of its first value in the spectra, and from one frequency to the next

  // Blocks that run together work on neighbouring addresses, so L2 joins their sectors into whole lines.
  __device__ explicit Share(int rows) {
    constexpr int kBlocksPerGroup = kGroup / IMAGES;
    const int group = blockIdx.x / kBlocksPerGroup / rows, inside = blockIdx.x % kBlocksPerGroup * IMAGES;
    row = blockIdx.x / kBlocksPerGroup % rows;
    first_channel = group * kGroup + inside;
    step = static_cast<long long>(rows) * kGroup;
    offset = group * (kFrequencies * step) + row * kGroup + inside;
  }
};

struct Window {
  long long start;
  int pitch, top, left;  // the image's width and height, and where the window lies in it

  __device__ Window(int size, long long image, int top, int left)
      : start((image * size + top) * size + left), pitch(size), top(top), left(left) {}

  // How many rows of this column lie in the tensor and in the window's first `extent` rows and columns.
  __device__ int rows(int column, int extent) const {
    return column < min(extent, pitch - left) ? min(extent, pitch - top) : 0;
  }
};

__device__ Window tile_window(Tiling tiling, unsigned tile, int channels, int channel, int down, int right) {
  const unsigned across = tiling.across, image = tile / across / across;
  return {tiling.size, static_cast<long long>(image) * channels + channel,
          static_cast<int>(tile / across % across) * tiling.kept + down,
          static_cast<int>(tile % across) * tiling.kept + right};
}

// The tiles from `first_tile` on. A filter that is wider than `span` is cut into pieces, and each piece is one more
// channel, whose tiles are shifted to match.
extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    forward(const float* __restrict__ x, float2* __restrict__ spectra, int size, int taps, int channels, int span,
            int across, unsigned first_tile, int tiles) {
  const Share share(tiles);
  float2 values[TILE], z[TILE];
  {
    const int image = threadIdx.x / kHalf, column = threadIdx.x % kHalf;
    const int pieces = (taps + span - 1) / span;
    const int channel = (share.first_channel + image) % channels, piece = (share.first_channel + image) / channels;
    const Window window = tile_window({size, TILE - span + 1, across}, first_tile + share.row, channels, channel,
                                      piece / pieces * span, piece % pieces * span);
    // The channels that fill up the last group are zeros.
    const int extent = piece < pieces * pieces ? TILE : 0;
    const int left_rows = window.rows(column, extent), right_rows = window.rows(column + kHalf, extent);
    const float* source = x + window.start + column;
#pragma unroll
    for (int r = 0; r < TILE; ++r, source += window.pitch) {
      values[r] = {r < left_rows ? source[0] : 0.0f, r < right_rows ? source[kHalf] : 0.0f};
    }
    fft<-1, TILE>(values, z);
    separate(z);
    float4* unit = shared + image * kPitch + column;
    unit[0] = {z[0].x, z[kHalf].x, z[0].y, z[kHalf].y};
#pragma unroll
    for (int u = 1; u < kHalf; ++u) unit[u * IMAGES * kPitch] = {z[u].x, z[u].y, z[TILE - u].x, z[TILE - u].y};
  }
  __syncthreads();

#pragma unroll
  for (int column = 0; column < kHalf; ++column) {
    const float4 unit = shared[threadIdx.x * kPitch + column];
    values[column] = {unit.x, unit.y};
    values[column + kHalf] = {unit.z, unit.w};
  }
  fft<-1, TILE>(values, z);
  const int u = threadIdx.x / IMAGES;
  float2* target = spectra + share.offset + threadIdx.x % IMAGES + u * share.step;
  if (u == 0) {
    separate(z);
    target[kRegular * share.step] = {2 * z[0].y, 0};
    target[(kRegular + 1) * share.step] = {2 * z[kHalf].y, 0};
    z[0] = {2 * z[0].x, 0};
    z[kHalf] = {2 * z[kHalf].x, 0};
  }
#pragma unroll
  for (int v = 0; v < TILE; ++v, target += kHalf * share.step) *target = z[v];
}

// Only the first `kept` rows and columns of a tile are stored. The wrap-around spoils the rest.
extern "C" __global__ void __launch_bounds__(kThreads, kResident)
    inverse(const float2* __restrict__ spectra, float* __restrict__ out, int side, int channels, int kept, int across,
            unsigned first_tile, int tiles) {
  const Share share(tiles);
  float2 z[TILE], values[TILE];
  {
    const int u = threadIdx.x / IMAGES;
    const long long four = (share.first_channel / kGroup * (kFrequencies / 4 + 1ll) + u / 4) * tiles + share.row;
    const float2* first = spectra + (four * 4 + u % 4) * kGroup + share.first_channel % kGroup + threadIdx.x % IMAGES;
    const float2* source = first;
#pragma unroll
    for (int v = 0; v < TILE; ++v, source += kHalf * share.step) z[v] = *source;
    if (u == 0) {
      z[0].y = first[kRegular * share.step].x;
      z[kHalf].y = first[kRegular * share.step + kGroup].x;
      combine(z);
    }
    fft<1, TILE>(z, values);
#pragma unroll
    for (int column = 0; column < kHalf; ++column) {
      const float2 left = values[column], right = values[column + kHalf];
      shared[threadIdx.x * kPitch + column] = {left.x, left.y, right.x, right.y};
    }
  }
  __syncthreads();

  const int image = threadIdx.x / kHalf, column = threadIdx.x % kHalf;
  const float4* unit = shared + image * kPitch + column;
  z[0] = {unit->x, unit->z};
  z[kHalf] = {unit->y, unit->w};
#pragma unroll
  for (int u = 1; u < kHalf; ++u) {
    const float4 pair = unit[u * IMAGES * kPitch];
    z[u] = {pair.x, pair.y};
    z[TILE - u] = {pair.z, pair.w};
  }
  combine(z);
  fft<1, TILE>(z, values);

  const int channel = share.first_channel + image;
  const Window window = tile_window({side, kept, across}, first_tile + share.row, channels, channel, 0, 0);
  const int extent = channel < channels ? kept : 0;
  const int left_rows = window.rows(column, extent), right_rows = window.rows(column + kHalf, extent);
  // Both factors of the product were twice their spectrum.
  constexpr float kScale = 0.25f / (TILE * TILE);
  float* target = out + window.start + column;
#pragma unroll
  for (int r = 0; r < TILE; ++r, target += side) {
    if (r < left_rows) target[0] = values[r].x * kScale;
    if (r < right_rows) target[kHalf] = values[r].y * kScale;
  }
}
