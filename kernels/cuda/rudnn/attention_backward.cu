// Attention's gradients, in two launches, so that no sum needs an atomic. A block keeps some queries and their output's
// gradient, and the keys and values stream past; or with FOR_KEYS, the other way round.
//
// Macros: FOR_KEYS; GROUPS (a block keeps 64 rows for each); STEP (the rows in a stage); STAGES; RESIDENTS; SLICES, the
// blocks that share the columns of wide heads. DEPTH and VALUE_DEPTH are equal.
#include "rudnn/tiles.cuh"

constexpr int kRows = 64 * GROUPS, kThreads = 2 * kRows, kWidth = whole_boxes(DEPTH) / SLICES;
// With TMA, a stage is refilled a step late, so that the warpgroups need not keep together.
constexpr int kAhead = WGMMA && GROUPS > 1 && STAGES > 2 ? STAGES - 2 : STAGES - 1;

// `Backward` in crates/rudnn/src/cuda/attention/backward.rs.
struct Backward {
  Heads gradient, first_result, second_result;
  // For each query: the shift of its scores, and its output's product with that's gradient.
  Vector<f32, 2>* statistics;
  i64 padded_queries;
};

template <int Rows>
struct Pair {
  // Queries or keys, and the output's gradient or the values.
  Tile<Rows, DEPTH> first, second;
};

struct Statistics {
  Vector<f32, 4> of_pairs[STEP / 2];
};

struct Shared {
  Pair<kRows> kept;
  Pair<STEP> stages[STAGES];
  Statistics statistics[STAGES];
  Barrier has_kept, filled[STAGES], drained[STAGES];
};

struct Maps {
  TensorMap q, gradient, k, v;
};

template <bool OfKeys, int Rows>
INLINE void fetch(Pair<Rows>& pair, const Problem& p, const Backward& b, const Maps& maps, Barrier& filled, int batch,
                  int head, int row) {
  const Heads &first = OfKeys ? p.k : p.q, &second = OfKeys ? p.v : b.gradient;
#if WGMMA
  pair.first.load(OfKeys ? maps.k : maps.q, first, filled, batch, head, row);
  pair.second.load(OfKeys ? maps.v : maps.gradient, second, filled, batch, head, row);
#else
  const int count = (OfKeys ? p.keys : p.queries) - row;
  pair.first.template copy<kThreads>(count, p.depth, [&](int i) { return first.at<T>(batch, head, row + i); });
  pair.second.template copy<kThreads>(count, p.value_depth, [&](int i) { return second.at<T>(batch, head, row + i); });
#endif
}

__global__ __launch_bounds__(kThreads, RESIDENTS) void attention_backward(const __grid_constant__ Problem p,
                                                                          const __grid_constant__ Backward b,
                                                                          const __grid_constant__ Maps maps) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int len = FOR_KEYS ? p.keys : p.queries, warp = from_lane(warp_index(), 0);
  const u32 tiles = (len + kRows - 1) / kRows, heads = FOR_KEYS ? p.heads / p.group : p.heads;
  const u32 slice = blockIdx.x % SLICES, tile = blockIdx.x / SLICES % tiles;
  const int head = blockIdx.x / SLICES / tiles % heads, batch = blockIdx.x / SLICES / tiles / heads;
  // The longest causal work starts first.
  const int first_row = (FOR_KEYS ? tile : tiles - 1 - tile) * kRows, last_row = min(first_row + kRows, len) - 1;
  const Sequence sequence(p, batch);
  const Steps steps =
      FOR_KEYS ? Steps::over<STEP>(max(first_row - p.high, 0), min(last_row - p.low, p.queries - 1), p.queries)
               : Steps::over<STEP>(sequence.first_key(first_row), sequence.last_key(last_row), p.keys);
  const int first_head = FOR_KEYS ? head * p.group : head / p.group, end_head = first_head + (FOR_KEYS ? p.group : 1);
  const auto statistics_at = [&](int head, int query) {
    return b.statistics + (i64(batch) * p.heads + head) * b.padded_queries + query;
  };

#if WGMMA
  if (threadIdx.x < STAGES) shared.filled[threadIdx.x].init(1), shared.drained[threadIdx.x].init(kThreads);
  if (threadIdx.x == 0) shared.has_kept.init(1);
  publish_barriers<1>();
#endif
  await_previous_kernel();
  const bool fetches = !WGMMA || threadIdx.x == 0;
  if (WGMMA && fetches) shared.has_kept.arrive_expecting(sizeof(shared.kept));
  if (fetches) fetch<FOR_KEYS>(shared.kept, p, b, maps, shared.has_kept, batch, head, first_row);
  RingPosition<STAGES> ahead, ring;
  int next_head = first_head, next_step = 0;
  const auto fetch_next = [&] {
    if (fetches && next_head < end_head) {
      const int row = (steps.first + next_step) * STEP;
      const Statistics& statistics = *reinterpret_cast<const Statistics*>(statistics_at(next_head, row));
      Barrier& filled = shared.filled[ahead.stage];
#if WGMMA
      shared.drained[ahead.stage].wait(ahead.parity ^ 1);
      filled.arrive_expecting(sizeof(Pair<STEP>) + FOR_KEYS * sizeof(Statistics));
      if (FOR_KEYS) load_bulk(shared.statistics[ahead.stage], statistics, filled);
#else
      if (FOR_KEYS && threadIdx.x < STEP / 2) {
        copy_async<16>(shared_address(shared.statistics[ahead.stage].of_pairs + threadIdx.x),
                       statistics.of_pairs + threadIdx.x, true);
      }
#endif
      fetch<!FOR_KEYS>(shared.stages[ahead.stage], p, b, maps, filled, batch, next_head, row);
    }
    if (WGMMA) __syncwarp();
    else commit_copies();
    ahead.advance();
    if (++next_step == steps.count) next_step = 0, ++next_head;
  };
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i) fetch_next();

  const int rows[2] = {first_row + 16 * warp + own_row(0), first_row + 16 * warp + own_row(1)};
  const Exponent exponent(p);
  Vector<f32, 2> of_rows[2] = {};
  if (!FOR_KEYS) of_rows[0] = *statistics_at(head, rows[0]), of_rows[1] = *statistics_at(head, rows[1]);
  f32 first_sums[kWidth / 2] = {}, second_sums[kWidth / 2] = {};
  if (WGMMA) shared.has_kept.wait(0);
#pragma unroll 1
  for (int other_head = first_head; other_head < end_head; ++other_head) {
    Sight sight;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (FOR_KEYS) sight.of_key(p, batch, half, other_head, rows[half]);
      else sight.of_query(p, sequence, half, head, rows[half]);
    }
#pragma unroll 1
    for (int step = 0; step < steps.count; ++step, ring.advance()) {
      if (!WGMMA) await_copies<kAhead - 1>(), __syncthreads();
      fetch_next();
      if (WGMMA) shared.filled[ring.stage].wait(ring.parity);
      const Pair<STEP>& stage = shared.stages[ring.stage];
      const auto statistic = [&](int i, int which) {
        if (!FOR_KEYS) return of_rows[row_half(i)].at[which];
        return Vector<f32, 4>(shared.statistics[ring.stage].of_pairs[i / 4 * 4 + lane_index() % 4])
            .at[i % 2 * 2 + which];
      };
      f32 weights[STEP / 2], slopes[STEP / 2];
      u32 packed_weights[STEP / 4], packed_slopes[STEP / 4];
      multiply_rows(weights, shared.kept.first, warp, stage.first);
      multiply_rows(slopes, shared.kept.second, warp, stage.second);
      await_products<1>(weights);
      sight.apply(p, weights, (steps.first + step) * STEP);
#pragma unroll
      for (int i = 0; i < STEP / 2; ++i) weights[i] = exponent.weight(weights[i], statistic(i, 0));
      await_products<0>(slopes);
#pragma unroll
      for (int i = 0; i < STEP / 2; ++i) slopes[i] = weights[i] * (slopes[i] - statistic(i, 1));
      pack(packed_slopes, slopes);
      add_weighted(first_sums, packed_slopes, stage.first, slice * kWidth / 64);
      if constexpr (FOR_KEYS) {
        pack(packed_weights, weights);
        add_weighted(second_sums, packed_weights, stage.second, slice * kWidth / 64);
        await_products<0>(second_sums, packed_weights);
      }
      await_products<0>(first_sums, packed_slopes);
      // Each lane has read the stage's statistics for itself.
      if (WGMMA) shared.drained[ring.stage].arrive();
    }
  }

  const int skipped = slice * kWidth;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto row = [&](const Heads& heads) {
      return rows[half] < len ? heads.at<T>(batch, head, rows[half]) + skipped : nullptr;
    };
    store_row(row(b.first_result), p.depth - skipped, first_sums, half, p.scale);
    if (FOR_KEYS) store_row(row(b.second_result), p.value_depth - skipped, second_sums, half, 1);
  }
}

// Eight lanes find a query's statistics. One that sees no key, or only pads, gets a shift that leaves no weight.
__global__ __launch_bounds__(256) void attention_statistics(const __grid_constant__ Problem p,
                                                            const __grid_constant__ Backward b) {
  const u32 blocks_in_head = b.padded_queries / 32, head = blockIdx.x / blocks_in_head % p.heads;
  const int batch = blockIdx.x / blocks_in_head / p.heads, query = blockIdx.x % blocks_in_head * 32 + threadIdx.x / 8;
  await_previous_kernel();
  f32 sum = 0;
  for (int column = threadIdx.x % 8 * 8; query < p.queries && column < p.value_depth; column += 64) {
    const auto read = [&](const Heads& heads) {
      return load_run<8, true>(heads.at<T>(batch, head, query) + column, 1, 8);
    };
    const Vector<T, 8> output = read(p.out), gradient = read(b.gradient);
#pragma unroll
    for (int i = 0; i < 8; ++i) sum = fmaf(cast<f32>(output.at[i]), cast<f32>(gradient.at[i]), sum);
  }
  for (int bit = 1; bit < 8; bit *= 2) sum += from_partner(sum, bit);
  const f32 lse = query < p.queries ? *p.lse.at<f32>(batch, head, query) : -kInfinity;
  if (threadIdx.x % 8 == 0)
    b.statistics[i64(blockIdx.x) * 32 + threadIdx.x / 8] = {lse == -kInfinity ? kInfinity : lse * Exponent::kPerNat,
                                                            sum};
}
