// Attention on mma.sync: before Hopper, for few queries, and for pages. A block's rows are the queries of all the heads
// that share a key head, and it takes one part of their keys.
//
// Macros: GROUPS (a block has 64 rows for each), STEP (the keys in a stage), STAGES.
#include "rudnn/tiles.cuh"

constexpr int kRows = 64 * GROUPS, kThreads = 2 * kRows;

struct Shared {
  Tile<kRows, DEPTH> q;
  Tile<STEP, DEPTH> k[STAGES];
  Tile<STEP, VALUE_DEPTH> v[STAGES];
};

__global__ __launch_bounds__(kThreads) void attention_mma(const __grid_constant__ Problem p) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const u32 key_heads = p.heads / p.group, group = p.group;
  await_previous_kernel();
#ifdef INDEX_TYPE
  // A sequence has the slots from its own first to the next's, which are enough for its tiles.
  const int key_head = blockIdx.x % key_heads, part = blockIdx.x / key_heads % p.parts;
  const int slot = blockIdx.x / key_heads / p.parts, batch = 0;
  const auto first_slot = [&](int sequence) { return int(Sequence::start(p, sequence) * group / kRows) + sequence; };
  const Sequence sequence(p, Sequence::find(p, slot, first_slot));
  const int first_row = (slot - first_slot(sequence.batch)) * kRows;
#else
  const u32 tiles = (p.queries * group + kRows - 1) / kRows, head = blockIdx.x / tiles / p.parts;
  const int key_head = head % key_heads, part = blockIdx.x / tiles % p.parts, batch = head / key_heads;
  const Sequence sequence(p, batch);
  const int first_row = (tiles - 1 - blockIdx.x % tiles) * kRows;
#endif
  const int rows = min(int(sequence.queries * group) - first_row, kRows), warp = warp_index();
  if (first_row < 0 || rows <= 0) return;
  const auto query_of = [&](int row) { return int((first_row + row) / group); };
  const auto head_of = [&](int row) { return int(key_head * group + (first_row + row) % group); };
  const Steps steps = Steps::over<STEP>(sequence.first_key(query_of(0)), sequence.last_key(query_of(rows - 1)),
                                        max(sequence.keys, 1)).part(part, p.parts);
  shared.q.copy<kThreads>(rows, p.depth, [&](int row) {
    return p.q.at<T>(batch, head_of(row), sequence.first_query + query_of(row));
  });

  Sight sight;
  Softmax softmax(p);
  f32 sums[VALUE_DEPTH / 2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = min(16 * warp + own_row(half), rows - 1);
    sight.of_query(p, sequence, half, head_of(row), query_of(row));
  }
#pragma unroll 1
  for (int step = 1 - STAGES; step < steps.count; ++step) {
    if (step >= 0) {
      await_copies<STAGES - 2>();
      __syncthreads();
    }
    if (const u32 ahead = step + STAGES - 1; ahead < steps.count) {
      const int first = (steps.first + ahead) * STEP, count = sequence.keys - first;
      shared.k[ahead % STAGES].copy<kThreads>(count, p.depth, [&](int row) {
        return sequence.key_row(p, p.k, key_head, first + row);
      });
      shared.v[ahead % STAGES].copy<kThreads>(count, p.value_depth, [&](int row) {
        return sequence.key_row(p, p.v, key_head, first + row);
      });
    }
    commit_copies();
    if (step < 0 || 16 * warp >= rows) continue;
    f32 scores[STEP / 2];
    u32 weights[STEP / 4];
    multiply_rows(scores, shared.q, warp, shared.k[u32(step) % STAGES]);
    sight.apply(p, scores, (steps.first + step) * STEP);
    softmax.absorb(scores);
    softmax.catch_up(sums);
    pack(weights, scores);
    add_weighted(sums, weights, shared.v[u32(step) % STAGES]);
  }
  await_copies<0>();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = 16 * warp + own_row(half);
    const i64 place = sequence.first_query + query_of(row) + part * p.part_stride;
    const f32 factor =
        softmax.finish(half, p.lse.address && row < rows ? p.lse.at<f32>(batch, head_of(row), place) : nullptr);
    store_row(row < rows ? p.out.at<Out>(batch, head_of(row), place) : nullptr, p.value_depth, sums, half, factor);
  }
}
