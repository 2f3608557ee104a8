// For each frequency, products[tile][filter] = sum over channels of tile * conj(filter).
//
// A block of four warps takes 8 * STEPS tiles, and SETS sets of 32 filters. With a TAIL, up to 8 filters are left after
// the last whole set. Each warp then takes all of those on a quarter of the tiles, for half the cost of a set.
// The layouts are those of _filter_spectra.cuh and _tile_transforms.cu.
#include "_filter_spectra.cuh"
#include "_split_mma.cuh"

constexpr int kThreads = 128;
constexpr int kSet = 32;
constexpr int kTiles = 8 * STEPS, kTailSteps = (STEPS + 3) / 4;
// A row of a group is four 16-byte units of two channels each, and four lanes of an MMA share a row. A packed row has
// both frequencies of a pair.
constexpr int kUnits = 4, kFilterUnits = PACKED ? 6 : 4;

struct Group {
  float4 tiles[kTiles * kUnits], filters[(SETS * kSet + TAIL * kGroup) * kFilterUnits];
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
  bool has_tail;
};

struct Totals {
  float sets[SETS][STEPS][4], tail[kTailSteps][4];
};

__device__ __forceinline__ float2 channel_of(float4 unit, int odd) {
  return odd ? float2{unit.z, unit.w} : float2{unit.x, unit.y};
}

template <int Depth>
__device__ __forceinline__ void split_tiles(const Group (&groups)[DEPTH], TileParts& parts, int warp) {
#pragma unroll
  for (int first = 0; first < Depth * STEPS; first += 4) {
    if (first + warp >= Depth * STEPS) break;
    const int group = (first + warp) / STEPS, step = (first + warp) % STEPS;
    const float4 unit = groups[group].tiles[32 * step + threadIdx.x % 32];
    split_tile(channel_of(unit, 0), parts, 2 * group, step);
    split_tile(channel_of(unit, 1), parts, 2 * group + 1, step);
  }
#if WGMMA
  publish_to_wgmma();
#endif
  __syncthreads();
}

// Two channels of one filter in each group, as they are stored.
template <int Depth>
struct Stored {
  float4 units[Depth];

  __device__ __forceinline__ void load(const Group (&groups)[DEPTH], int filter, int member) {
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      const float4* row = groups[i].filters + filter * kFilterUnits;
      if (PACKED) {
        const float2* words = reinterpret_cast<const float2*>(row) + threadIdx.x % kUnits;
        const float2 own = words[member * kUnits], rest = words[2 * kUnits];
        units[i] = float4{own.x, rest.x, own.y, rest.y};
      } else {
        units[i] = row[threadIdx.x % kUnits];
      }
    }
  }

  __device__ __forceinline__ void split(FilterParts& parts, int member) const {
#pragma unroll
    for (int i = 0; i < 2 * Depth; ++i) {
      const float2 words = channel_of(units[i / 2], i % 2);
      split_filter(PACKED ? unpack(__float_as_uint(words.x), __float_as_uint(words.y), member) : words, parts, i);
    }
  }
};

template <int Depth>
__device__ __forceinline__ void add_stage(Buffers& buffers, Piece& piece, unsigned turn, Share share, Totals& totals) {
  await_stage(buffers, turn);
  const Group(&stage)[DEPTH] = buffers.stages[turn % STAGES];
  Stored<Depth> sets[SETS], tail;
#pragma unroll
  for (int set = 0; set < SETS; ++set) sets[set].load(stage, set * kSet + threadIdx.x / kUnits, share.member);
  if (TAIL) tail.load(stage, share.sets * kSet + threadIdx.x % 32 / kUnits, share.member);
  TileParts& tiles = buffers.tile_parts[turn % 2];
  split_tiles<Depth>(stage, tiles, share.warp);
  piece.fetch(buffers, turn % STAGES, share.groups - static_cast<int>(turn + STAGES) * DEPTH);

  FilterParts filters;
#pragma unroll
  for (int set = 0; set < SETS; ++set) {
    if (set >= share.sets) break;
    sets[set].split(filters, share.member);
    add_all_steps<Depth>(totals.sets[set], filters, tiles);
  }
  if (!share.has_tail) return;
  tail.split(filters, share.member);
#pragma unroll
  for (int i = 0; i < kTailSteps; ++i) {
    add_step<Depth>(totals.tail[i], filters, tiles, min(4 * i + share.warp, STEPS - 1));
  }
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
  const Share share{groups, min(all_sets - first_set, SETS), member, warp, TAIL && is_last};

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
  const auto store = [&](long long group, int step, const float (&sums)[4]) {
    const int tile = first_tile + 8 * step + lane % 4 * 2;
    const long long four = (group * (frequencies / 4 + 1) + frequency / 4) * tiles + tile;
    float2* target = products + (four * 4 + frequency % 4) * kGroup + lane / 4;
    if (tile < tiles) target[0] = {sums[0], sums[2]};
    if (tile + 1 < tiles) target[4 * kGroup] = {sums[1], sums[3]};
  };
#pragma unroll
  for (int set = 0; set < SETS; ++set) {
    const int group = 4 * (first_set + set) + warp;
    if (set >= share.sets || group * kGroup >= filters) break;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) store(group, step, totals.sets[set][step]);
  }
#pragma unroll
  for (int i = 0; i < kTailSteps; ++i) {
    if (share.has_tail && 4 * i + warp < STEPS) store(4 * all_sets, 4 * i + warp, totals.tail[i]);
  }
}
