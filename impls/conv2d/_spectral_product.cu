// For each frequency, products[tile][filter] = sum over channels of tile * conj(filter).
//
// A block of four warps takes 8 * STEPS tiles, and SETS sets of 32 filters. TAIL filters are left after the last whole
// set, too few to be worth the tensor cores. The layouts are those of _filter_spectra.cuh and _tile_transforms.cu.
#include "_filter_spectra.cuh"
#include "_split_mma.cuh"

constexpr int kThreads = 128;
constexpr int kSet = 32;
constexpr int kTiles = 8 * STEPS;
// The warps share out the steps' tiles to split them.
constexpr int kOwnSteps = (STEPS + 3) / 4;
// A row of a group is four 16-byte units of two channels each, and four lanes of an MMA share a row. A packed row has
// both frequencies of a pair.
constexpr int kUnits = 4, kFilterUnits = PACKED ? 6 : 4;

struct Group {
  float4 tiles[kTiles * kUnits], filters[(SETS * kSet + TAIL) * kFilterUnits];
};

struct Buffers {
  // There are two, so that a warp may fill one while a slower warp's MMAs read the other.
  TileParts tile_parts[2];
  Group stages[STAGES][DEPTH];
  unsigned long long arrivals[STAGES];
};

extern __shared__ float4 shared[];

// What one warp copies of each group, in units. On Hopper the copy engine does that, which costs the warp less.
struct Piece {
  const float4* source;
  long long step;
  int offset, units;

  __device__ __forceinline__ void fetch(Buffers& buffers, int stage, int groups_left) {
    const int depth = max(min(groups_left, DEPTH), 0);
    const auto target = [&](int i) { return reinterpret_cast<float4*>(&buffers.stages[stage][i]) + offset; };
#if WGMMA
    if (elected()) {
      arrive_expecting(buffers.arrivals[stage], 16 * units * depth);
#pragma unroll
      for (int i = 0; i < DEPTH; ++i) {
        if (i < depth) copy_in_bulk(target(i), source + i * step, 16 * units, buffers.arrivals[stage]);
      }
    }
#else
    for (int i = 0; i < depth; ++i) {
      for (int unit = threadIdx.x % 32; unit < units; unit += 32) {
        copy_async(target(i) + unit, source + i * step + unit);
      }
    }
    commit_copies();
#endif
    source += DEPTH * step;
  }
};

__device__ __forceinline__ void await_stage(Buffers& buffers, unsigned turn) {
#if WGMMA
  await_arrival(buffers.arrivals[turn % STAGES], turn / STAGES % 2);
#else
  await_copies<STAGES - 1>();
  __syncthreads();
#endif
}

// A block's part of the problem, and which warp this is.
struct Share {
  int groups, sets, member, warp;
};

struct Totals {
  float sets[SETS][STEPS][4];
  // Of a lane's own two channels of each group.
  float2 tail[kOwnSteps][TAIL ? TAIL : 1];
};

// A lane's two channels of one filter, as they are stored.
struct Stored {
  float4 unit;

  __device__ __forceinline__ void load(const Group& group, int filter, int member) {
    const float4* row = group.filters + filter * kFilterUnits;
    if (PACKED) {
      const float2* words = reinterpret_cast<const float2*>(row) + threadIdx.x % kUnits;
      const float2 own = words[member * kUnits], rest = words[2 * kUnits];
      unit = float4{own.x, rest.x, own.y, rest.y};
    } else {
      unit = row[threadIdx.x % kUnits];
    }
  }

  __device__ __forceinline__ float2 channel(int odd, int member) const {
    const float2 words = odd ? float2{unit.z, unit.w} : float2{unit.x, unit.y};
    return PACKED ? unpack(__float_as_uint(words.x), __float_as_uint(words.y), member) : words;
  }
};

// Splits them for the tensor cores, and while they are in registers multiplies them by the tail.
__device__ __forceinline__ void take_tiles(const Group& group, int index, Share share, TileParts& parts,
                                           Totals& totals) {
  float2 tail[TAIL ? TAIL : 1][2];
#pragma unroll
  for (int filter = 0; filter < TAIL; ++filter) {
    Stored stored;
    stored.load(group, share.sets * kSet + filter, share.member);
    tail[filter][0] = stored.channel(0, share.member), tail[filter][1] = stored.channel(1, share.member);
  }
#pragma unroll
  for (int own = 0; own < kOwnSteps; ++own) {
    const int step = 4 * own + share.warp;
    if (step >= STEPS) break;
    const float4 unit = group.tiles[32 * step + threadIdx.x % 32];
    const float2 channels[] = {{unit.x, unit.y}, {unit.z, unit.w}};
    split_tile(channels[0], parts, 2 * index, step), split_tile(channels[1], parts, 2 * index + 1, step);
#pragma unroll
    for (int i = 0; i < 2 * TAIL; ++i) {
      const float2 x = channels[i % 2], w = tail[i / 2][i % 2];
      float2& sum = totals.tail[own][i / 2];
      sum = {fmaf(x.x, w.x, fmaf(x.y, w.y, sum.x)), fmaf(x.y, w.x, fmaf(-x.x, w.y, sum.y))};
    }
  }
}

template <int Depth>
__device__ __forceinline__ void add_stage(Buffers& buffers, Piece& piece, unsigned turn, Share share, Totals& totals) {
  await_stage(buffers, turn);
  const Group(&stage)[DEPTH] = buffers.stages[turn % STAGES];
  TileParts& tiles = buffers.tile_parts[turn % 2];
  Stored stored[SETS][Depth];
#pragma unroll
  for (int i = 0; i < SETS * Depth; ++i) {
    stored[i / Depth][i % Depth].load(stage[i % Depth], i / Depth * kSet + threadIdx.x / kUnits, share.member);
  }
#pragma unroll
  for (int i = 0; i < Depth; ++i) take_tiles(stage[i], i, share, tiles, totals);
#if WGMMA
  publish_to_wgmma();
#endif
  __syncthreads();
  piece.fetch(buffers, turn % STAGES, share.groups - static_cast<int>(turn + STAGES) * DEPTH);

#pragma unroll
  for (int set = 0; set < SETS; ++set) {
    if (set >= share.sets) break;
    FilterParts filters;
#pragma unroll
    for (int i = 0; i < 2 * Depth; ++i) split_filter(stored[set][i / 2].channel(i % 2, share.member), filters, i);
    add_products<Depth>(totals.sets[set], filters, tiles);
  }
}

__device__ __forceinline__ float sum_of_row(float own) {
  own += __shfl_xor_sync(~0u, own, 1);
  return own + __shfl_xor_sync(~0u, own, 2);
}

extern "C" __global__ void __launch_bounds__(kThreads, RESIDENT)
    multiply(const unsigned* __restrict__ filter_spectra, const float4* __restrict__ tile_spectra,
             float2* __restrict__ products, int frequencies, int groups, int filters, int tiles) {
  Buffers& buffers = *reinterpret_cast<Buffers*>(shared);
  // Blocks of one pair of frequencies run together, so what they share comes from memory once.
  const int all_sets = TAIL ? filters / kSet : (filters + kSet - 1) / kSet;
  const unsigned tile_blocks = (tiles + kTiles - 1) / kTiles, filter_blocks = (all_sets + SETS - 1) / SETS;
  const int first_tile = blockIdx.x % tile_blocks * kTiles, first_set = blockIdx.x / tile_blocks % filter_blocks * SETS;
  const int member = blockIdx.x / tile_blocks / filter_blocks % 2, pair = blockIdx.x / tile_blocks / filter_blocks / 2;
  const FilterSpectra layout{frequencies / 2, filters};
  const long long frequency = pair == layout.pairs - 1 ? 2 * pair + member : pair + member * (layout.pairs - 1);
  const bool is_last = first_set + SETS >= all_sets;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const Share share{groups, min(all_sets - first_set, SETS), member, warp};

  // Two warps copy the tiles and two the filters. Rows past these hold anything, and reach no result that is stored.
  const int own_tiles = min(tiles - first_tile, kTiles);
  const int own_filters = is_last ? filters - first_set * kSet : SETS * kSet;
  Piece piece{tile_spectra + (frequency * tiles + first_tile) * kUnits,
              static_cast<long long>(frequencies) * tiles * kUnits, 0, own_tiles * kUnits / 2};
  if (warp >= 2) {
    const float4* rows = reinterpret_cast<const float4*>(filter_spectra + layout.start(0, pair));
    piece = {rows + ((PACKED ? 0 : member * filters) + first_set * kSet) * kFilterUnits, layout.start(1, 0) / 4,
             kTiles * kUnits, own_filters * kFilterUnits / 2};
  }
  if (warp % 2) piece.source += piece.units, piece.offset += piece.units;
#if WGMMA
  if (threadIdx.x < STAGES) init_arrival(buffers.arrivals[threadIdx.x]);
  publish_to_wgmma();
  __syncthreads();
#endif
#pragma unroll 1
  for (int stage = 0; stage < STAGES; ++stage) piece.fetch(buffers, stage, groups - stage * DEPTH);

  Totals totals = {};
#pragma unroll 1
  for (int turn = 0; turn < groups / DEPTH; ++turn) add_stage<DEPTH>(buffers, piece, turn, share, totals);
  if (groups % DEPTH) add_stage<1>(buffers, piece, groups / DEPTH, share, totals);

  // The last group is written in full, since the inverse transform reads all of it.
  const auto row_of = [&](long long group, int tile) {
    return products + (((group * (frequencies / 4 + 1) + frequency / 4) * tiles + tile) * 4 + frequency % 4) * kGroup;
  };
#pragma unroll
  for (int set = 0; set < SETS; ++set) {
    const int group = 4 * (first_set + set) + warp;
    if (set >= share.sets || group * kGroup >= filters) break;
    // Constant offsets from one address, or working those out would take an eighth of the kernel's time.
    float2* target = row_of(group, first_tile + lane % 4 * 2) + lane / 4;
#pragma unroll
    for (int i = 0; i < 2 * STEPS; ++i) {
      const int further = i / 2 * 8 + i % 2;
      const float(&sums)[4] = totals.sets[set][i / 2];
      if (further < own_tiles - lane % 4 * 2) target[further * 4 * kGroup] = {sums[i % 2], sums[2 + i % 2]};
    }
  }
  if (!TAIL || !is_last) return;
#pragma unroll
  for (int own = 0; own < kOwnSteps; ++own) {
    float2 two[2] = {};
#pragma unroll
    for (int filter = 0; filter < TAIL; ++filter) {
      const float2 sum{sum_of_row(totals.tail[own][filter].x), sum_of_row(totals.tail[own][filter].y)};
      if (lane % kUnits == filter / 2) two[filter % 2] = sum;
    }
    const int tile = 8 * (4 * own + warp) + lane / kUnits;
    float4* row = reinterpret_cast<float4*>(row_of(4 * all_sets, first_tile + tile));
    if (tile < own_tiles) row[lane % kUnits] = {two[0].x, two[0].y, two[1].x, two[1].y};
  }
}
