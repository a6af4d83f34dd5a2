// INT4 weights on Hopper, for many tokens. One thread feeds a ring of stages. Two warpgroups take 64 features each,
// and one unpacks its next weights into registers while the other's are multiplied.
//
// Macros: TOKENS (128 or 256), STAGES.
#include "rublas/int4.cuh"
#include "ruda/hopper.cuh"

constexpr int kWarps = 8;
// Tokens are taken in bands of this many, which stay in the level 2 cache.
constexpr u32 kBand = 1024 / TOKENS;

struct alignas(1024) Stage {
  u8 x[2][TOKENS * 128];
  Slab slabs[kWarps];
};

struct Shared {
  Stage stages[STAGES];
  Barrier filled[STAGES], drained[STAGES];
};

// Visits a first token and a first tile of features.
template <class Visit>
INLINE void for_each_block(const Problem& p, Visit visit) {
  const u32 down = (p.tokens + TOKENS - 1) / TOKENS, across = (p.features + 16 * kWarps - 1) / (16 * kWarps);
  for (u32 index = blockIdx.x; index < down * across; index += gridDim.x) {
    const u32 band = index / (kBand * across), in_band = index % (kBand * across);
    const u32 height = min(kBand, down - band * kBand);
    visit(int(band * kBand + in_band % height) * TOKENS, int(in_band / height) * kWarps);
  }
}

// A lane for each tile's weights, and the first for the tokens too.
INLINE void produce(const Problem& p, const TensorMap& x, Shared& shared) {
  RingPosition<STAGES> ring;
  const int lane = lane_index();
  for_each_block(p, [&](int first_token, int first_tile) {
    const Slab* tile = p.tile(first_tile + lane);
    for (int slab = 0; slab < p.slabs_deep; ++slab, ring.advance()) {
      Stage& stage = shared.stages[ring.stage];
      Barrier& filled = shared.filled[ring.stage];
      shared.drained[ring.stage].wait(ring.parity ^ 1);
      if (lane == 0) {
        filled.arrive_expecting(sizeof(stage.x) + sizeof(stage.slabs));
        x.load<1>(stage.x[0], filled, slab * kSlabDepth, first_token, 0, 0);
        x.load<1>(stage.x[1], filled, slab * kSlabDepth + 64, first_token, 0, 0);
      }
      __syncwarp();
      if (lane < kWarps) load_bulk(stage.slabs[lane], tile[slab], filled);
    }
  });
}

INLINE void consume(const Problem& p, Shared& shared, int warp) {
  const int lane = lane_index();
  RingPosition<STAGES> ring;
  f32 sums[TOKENS / 2];
  for_each_block(p, [&](int first_token, int first_tile) {
#pragma unroll 1
    for (int slab = 0; slab < p.slabs_deep; ++slab, ring.advance()) {
      const Stage& stage = shared.stages[ring.stage];
      shared.filled[ring.stage].wait(ring.parity);
      u32 weights[kSlabDepth / 16][4];
#pragma unroll
      for (int step = 0; step < kSlabDepth / 16; ++step) {
        const Vector<u32, 2> parameters = stage.slabs[warp].parameters[16 * step / PIECE][lane / 4];
        unpack<X>(weights[step], Vector<u32, 4>(stage.slabs[warp].codes[step / 4][lane]).at[step % 4], parameters);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const f32 scale = scale_of(parameters.at[i % 2]);
          weights[step][i] = multiply_add<X>(weights[step][i], Words(cast_pair<X>(scale, scale)).at[0], 0);
        }
        pin(weights[step]);
      }
      pin(sums);
      begin_wgmma();
#pragma unroll
      for (int step = 0; step < kSlabDepth / 16; ++step) {
        const u64 x = describe_boxes(stage.x[step / 4]) + 2 * (step % 4);
        wgmma_from_registers<X>(sums, weights[step], x, step > 0 || slab > 0);
      }
      commit_wgmma();
      await_wgmma<0>();
      pin(sums);
      // Each lane has read the stage for itself.
      shared.drained[ring.stage].arrive();
    }
    const int feature = 16 * (first_tile + warp) + lane / 4 * 2, token = first_token + lane % 4 * 2;
    const f32 biases[2] = {p.biased(feature, 0), p.biased(feature + 1, 0)};
    const bool pairs_align = (p.features | u64(p.out) / sizeof(Out)) % 2 == 0;
    Out* target = p.out + i64(token) * p.features + feature;
#pragma unroll
    for (int i = 0; i < TOKENS / 4; ++i) {
      const int row = i / 2 * 8 + i % 2, at = i / 2 * 4 + i % 2;
      const Vector<Out, 2> pair = cast_pair<Out>(sums[at] + biases[0], sums[at + 2] + biases[1]);
      Out* place = target + i64(row) * p.features;
      const bool is_inside = token + row < p.tokens && feature < p.features;
      if (is_inside && pairs_align) *reinterpret_cast<Vector<Out, 2>*>(place) = pair;
      if (is_inside && !pairs_align) place[0] = pair.at[0];
      if (is_inside && !pairs_align && feature + 1 < p.features) place[1] = pair.at[1];
    }
  });
}

__global__ __launch_bounds__(128 * 3, 1) void int4_wgmma(const __grid_constant__ Problem p,
                                                         const __grid_constant__ TensorMap x) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // The shuffle tells the compiler that the whole warp agrees.
  const int warp = from_lane(warp_index(), 0);
  if (threadIdx.x < STAGES) {
    shared.filled[threadIdx.x].init(1);
    shared.drained[threadIdx.x].init(32 * kWarps);
  }
  publish_barriers<1>();
  await_previous_kernel();
  admit_next_kernel();
  if (warp >= kWarps) {
    release_registers<40>();
    if (warp == kWarps) produce(p, x, shared);
  } else {
    claim_registers<232>();
    consume(p, shared, warp);
  }
}
