// Attention on Hopper, after FlashAttention-3. Each block stays resident, and one thread feeds it by TMA. A warpgroup
// takes 64 queries. They take turns on the tensor cores, and each finds one step's weights during the last one's sums.
//
// Macros: GROUPS (2 or 3), STEP (the keys in a stage), STAGES.
#include "rudnn/tiles.cuh"

constexpr int kRows = 64 * GROUPS, kWarps = 4 * GROUPS;

template <class Contents, int Stages>
struct Ring {
  Barrier filled[Stages], drained[Stages];

  INLINE void init() {
    if (threadIdx.x < Stages) filled[threadIdx.x].init(1), drained[threadIdx.x].init(kWarps);
  }

  INLINE void fill(Contents (&stages)[Stages], RingPosition<Stages> at, const TensorMap& map, const Heads& heads,
                   int batch, int head, int row) {
    drained[at.stage].wait(at.parity ^ 1);
    filled[at.stage].arrive_expecting(sizeof(Contents));
    stages[at.stage].load(map, heads, filled[at.stage], batch, head, row);
  }

  INLINE void await(RingPosition<Stages> at) { filled[at.stage].wait(at.parity); }

  INLINE void release(RingPosition<Stages>& at) {
    if (lane_index() == 0) drained[at.stage].arrive();
    at.advance();
  }
};

struct Shared {
  Tile<kRows, DEPTH> q[1];
  Tile<STEP, DEPTH> k[STAGES];
  Tile<STEP, VALUE_DEPTH> v[STAGES];
  Ring<Tile<kRows, DEPTH>, 1> queries;
  Ring<Tile<STEP, DEPTH>, STAGES> keys;
  Ring<Tile<STEP, VALUE_DEPTH>, STAGES> values;
};

// Visits a batch, a head, a first query and its steps. `paired` gives a block a tile from each end of a head, which
// evens out causal work.
template <class Visit>
INLINE void for_each_tile(const Problem& p, bool paired, Visit visit) {
  const u32 tiles = (p.queries + kRows - 1) / kRows, in_head = paired ? (tiles + 1) / 2 : tiles;
  for (u32 item = blockIdx.x, is_second = 0; item < in_head * p.heads * p.batches;) {
    const u32 head = item / in_head, early = item % in_head, late = tiles - 1 - early;
    const int first = (is_second ? early : late) * kRows;
    const Sequence sequence(p, head / p.heads);
    const int last_key = sequence.last_key(min(first + kRows, p.queries) - 1);
    visit(sequence, int(head % p.heads), first, Steps::over<STEP>(sequence.first_key(first), last_key, p.keys));
    is_second = paired && !is_second && early < late;
    if (!is_second) item += gridDim.x;
  }
}

INLINE void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }

INLINE void pass_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(group == GROUPS - 1 ? 1 : group + 2) : "memory");
}

INLINE void consume(const Problem& p, bool paired, Shared& shared, int warp) {
  RingPosition<1> query;
  RingPosition<STAGES> key, value;
  const int group = warp / 4;
  if (group == GROUPS - 1) pass_turn(group);
  for_each_tile(p, paired, [&](const Sequence& sequence, int head, int first_query, Steps steps) {
    Sight sight;
    Softmax softmax(p);
    f32 scores[STEP / 2], sums[whole_boxes(VALUE_DEPTH) / 2] = {};
    u32 weights[STEP / 4];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      sight.of_query(p, sequence, half, head, first_query + 16 * warp + own_row(half));
    const auto start_scores = [&] {
      shared.keys.await(key);
      await_turn(group);
      multiply_rows(scores, shared.q[0], warp, shared.k[key.stage]);
    };
    const auto find_weights = [&](int step) {
      shared.keys.release(key);
      if (step == steps.count - 1) shared.queries.release(query);
      sight.apply(p, scores, (steps.first + step) * STEP);
      softmax.absorb(scores);
    };

    shared.queries.await(query);
    start_scores();
    pass_turn(group);
    await_products<0>(scores);
    find_weights(0);
    pack(weights, scores);
#pragma unroll 1
    for (int step = 1; step < steps.count; ++step) {
      start_scores();
      shared.values.await(value);
      add_weighted(sums, weights, shared.v[value.stage]);
      pass_turn(group);
      await_products<1>(scores);
      find_weights(step);
      await_products<0>(sums, weights);
      shared.values.release(value);
      pack(weights, scores);
      softmax.catch_up(sums);
    }
    shared.values.await(value);
    add_weighted(sums, weights, shared.v[value.stage]);
    f32 factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_query + 16 * warp + own_row(half);
      factors[half] =
          softmax.finish(half, p.lse.address && row < p.queries ? p.lse.at<f32>(sequence.batch, head, row) : nullptr);
    }
    await_products<0>(sums, weights);
    shared.values.release(value);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_query + 16 * warp + own_row(half);
      store_row(row < p.queries ? p.out.at<Out>(sequence.batch, head, row) : nullptr, p.value_depth, sums, half,
                factors[half]);
    }
  });
}

__global__ __launch_bounds__(128 * (GROUPS + 1), 1) void attention_wgmma(const __grid_constant__ Problem p,
                                                                         const __grid_constant__ TensorMap q,
                                                                         const __grid_constant__ TensorMap k,
                                                                         const __grid_constant__ TensorMap v,
                                                                         bool paired) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // The shuffle tells the compiler that the whole warp agrees.
  const int warp = from_lane(warp_index(), 0);
  shared.queries.init(), shared.keys.init(), shared.values.init();
  if (threadIdx.x == 32 * kWarps) q.prefetch(), k.prefetch(), v.prefetch();
  publish_barriers<1>();
  await_previous_kernel();
  admit_next_kernel();
  if (warp < kWarps) {
    claim_registers<GROUPS == 2 ? 232 : 160>();
    consume(p, paired, shared, warp);
  } else {
    release_registers<GROUPS == 2 ? 40 : 32>();
    if (threadIdx.x != 32 * kWarps) return;
    RingPosition<1> query;
    RingPosition<STAGES> ring;
    for_each_tile(p, paired, [&](const Sequence& sequence, int head, int first_query, Steps steps) {
      const int batch = sequence.batch, key_head = head / p.group;
      for (int step = 0; step < steps.count; ++step, ring.advance()) {
        shared.keys.fill(shared.k, ring, k, p.k, batch, key_head, (steps.first + step) * STEP);
        if (step == 0) shared.queries.fill(shared.q, query, q, p.q, batch, head, first_query);
        shared.values.fill(shared.v, ring, v, p.v, batch, key_head, (steps.first + step) * STEP);
      }
      query.advance();
    });
  }
}
