// INT4 weights on mma.sync, for few tokens or before Hopper. A block takes 128 features over a part of k.
//
// The products are of whole numbers, and each piece's sums are scaled afterwards in float32.
// Macros: TOKENS (a multiple of 8), STAGES, and TERMS: float32 tokens come as three bfloat16 matrices.
#include "rublas/int4.cuh"
#include "ruda/ampere.cuh"

constexpr int kWarps = 4, kTiles = 2;

struct Stage {
  Slab slabs[kWarps][kTiles];
  // The padding spreads the rows over the banks.
  X x[TERMS][TOKENS][kSlabDepth + 8];
};

INLINE void fetch(const Problem& p, Stage& stage, const Slab* const (&tiles)[kTiles], int first_token, int slab) {
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
    for (int first = 0; first < sizeof(Slab); first += 32 * 16) {
      const int byte = first + lane_index() * 16;
      const u8* source = reinterpret_cast<const u8*>(tiles[tile] + slab) + byte;
      if (byte < sizeof(Slab)) copy_async<16>(shared_address(&stage.slabs[warp_index()][tile]) + byte, source, true);
    }
  }
  const int column = threadIdx.x % 16 * 8, step = slab * kSlabDepth + column;
#pragma unroll
  for (int pass = 0; pass < TERMS * TOKENS / 8; ++pass) {
    const int term = pass / (TOKENS / 8), row = pass % (TOKENS / 8) * 8 + threadIdx.x / 16;
    const X* source = p.x + (i64(term) * p.tokens + first_token + row) * p.x_pitch + step;
    copy_async<16>(shared_address(&stage.x[term][row][column]), source, first_token + row < p.tokens && step < p.depth);
  }
}

INLINE void multiply(const Stage& stage, f32 (&sums)[kTiles][TOKENS / 8][4]) {
  const int lane = lane_index();
  const auto& slabs = stage.slabs[warp_index()];
  const Vector<u32, 4> codes[kTiles][2] = {{slabs[0].codes[0][lane], slabs[0].codes[1][lane]},
                                           {slabs[1].codes[0][lane], slabs[1].codes[1][lane]}};
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    const Vector<u32, 2> parameters[kTiles] = {slabs[0].parameters[piece][lane / 4],
                                               slabs[1].parameters[piece][lane / 4]};
    f32 unscaled[kTiles][TOKENS / 8][4] = {};
#pragma unroll
    for (int step = piece * PIECE; step < (piece + 1) * PIECE; step += 32) {
      u32 weights[kTiles][2][4];
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        unpack<X>(weights[i / 2][i % 2], codes[i / 2][step / 64].at[step / 16 % 4 + i % 2], parameters[i / 2]);
      }
#pragma unroll
      for (int i = 0; i < TERMS * TOKENS / 8; ++i) {
        const int term = TERMS - 1 - i / (TOKENS / 8), group = i % (TOKENS / 8);
        u32 x[4];
        load_matrices<false>(x, shared_address(&stage.x[term][8 * group + lane % 8][step + lane / 8 * 8]));
#pragma unroll
        for (int j = 0; j < 2 * kTiles; ++j) {
          const int tile = j % kTiles, half = j / kTiles;
          mma<X>(unscaled[tile][group], weights[tile][half], x[2 * half], x[2 * half + 1]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kTiles * TOKENS / 2; ++i) {
      const int tile = i % kTiles, group = i / kTiles / 4, at = i / kTiles % 4;
      f32& sum = sums[tile][group][at];
      sum = fmaf(unscaled[tile][group][at], scale_of(parameters[tile].at[at / 2]), sum);
    }
  }
}

__global__ __launch_bounds__(32 * kWarps) void int4_mma(const __grid_constant__ Problem p) {
  extern __shared__ __align__(16) u8 memory[];
  Stage* stages = reinterpret_cast<Stage*>(memory);
  const u32 token_blocks = (p.tokens + TOKENS - 1) / TOKENS, part = blockIdx.x / token_blocks % p.parts;
  const int first_token = blockIdx.x % token_blocks * TOKENS;
  const int first_tile = (blockIdx.x / token_blocks / p.parts * kWarps + warp_index()) * kTiles;
  const Slab* const tiles[kTiles] = {p.tile(first_tile), p.tile(first_tile + 1)};
  const int first_slab = part * p.slabs_in_part, count = min(p.slabs_in_part, p.slabs_deep - first_slab);
  await_previous_kernel();

  f32 sums[kTiles][TOKENS / 8][4] = {};
#pragma unroll 1
  for (int slab = 1 - STAGES; slab < count; ++slab) {
    if (slab >= 0) {
      await_copies<STAGES - 2>();
      __syncthreads();
    }
    const u32 ahead = slab + STAGES - 1;
    if (ahead < count) fetch(p, stages[ahead % STAGES], tiles, first_token, first_slab + ahead);
    commit_copies();
    if (slab >= 0) multiply(stages[u32(slab) % STAGES], sums);
  }
#pragma unroll
  for (int i = 0; i < kTiles * TOKENS / 4; ++i) {
    const int tile = i % kTiles, group = i / kTiles / 2, odd = i / kTiles % 2;
    const int token = first_token + 8 * group + lane_index() % 4 * 2 + odd;
    const f32(&own)[4] = sums[tile][group];
    p.store(part, token, 16 * (first_tile + tile) + lane_index() / 4 * 2, own[odd], own[2 + odd]);
  }
}
