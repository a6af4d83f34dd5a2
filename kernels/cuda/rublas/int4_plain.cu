// The INT4 kernels that need no tensor core.
#include "rublas/int4.cuh"

// For sm_75: a warp takes one token and 16 features.
__global__ __launch_bounds__(256) void int4_general(const __grid_constant__ Problem p) {
  const i64 warp = i64(blockIdx.x) * 8 + warp_index(), tile = warp / p.tokens;
  const int token = warp % p.tokens, lane = lane_index();
  if (16 * tile >= p.features) return;
  await_previous_kernel();
  f32 sums[2] = {};
  for (int step = 0; step < p.depth; step += 16) {
    const Slab& slab = p.tile(tile)[step / kSlabDepth];
    const u32 codes = slab.codes[step / 64 % 2][lane].at[step / 16 % 4];
    const Vector<u32, 2> parameters = slab.parameters[step % kSlabDepth / PIECE][lane / 4];
#pragma unroll
    for (int nibble = 0; nibble < 8; ++nibble) {
      const int at = step + nibble / 2 % 2 * 8 + lane % 4 * 2 + nibble / 4;
      const u32 parameter = parameters.at[nibble % 2];
      const f32 weight = f32(int(codes >> 4 * nibble & 15) - int(parameter & 15)) * scale_of(parameter);
      if (at < p.depth) sums[nibble % 2] = fmaf(weight, cast<f32>(p.x[token * p.x_pitch + at]), sums[nibble % 2]);
    }
  }
  for (f32& sum : sums) {
    sum += from_partner(sum, 1);
    sum += from_partner(sum, 2);
  }
  if (lane % 4 == 0) p.store(0, token, 16 * tile + lane / 4 * 2, sums[0], sums[1]);
}

// Adds the parts in order.
__global__ __launch_bounds__(256) void int4_reduce(const __grid_constant__ Problem p) {
  const u32 count = p.tokens * p.features, at = blockIdx.x * 256 + threadIdx.x;
  await_previous_kernel();
  if (at >= count) return;
  f32 sum = 0;
#pragma unroll 8
  for (int part = 0; part < p.parts; ++part) sum += p.partial[u64(part) * count + at];
  p.out[at] = cast<Out>(p.biased(at % u32(p.features), sum));
}

// Makes the problem's `x` from tokens of the result's dtype: dense, in the weights' order of steps, and as TERMS
// matrices that add up to them. A step that `order` gives as negative is zero.
__global__ __launch_bounds__(256) void int4_prepare(const __grid_constant__ Problem p, const Out* source,
                                                    i64 row_stride, i64 column_stride, int columns, const int* order) {
  const u32 blocks_across = (p.depth + 255) / 256;
  const int token = blockIdx.x / blocks_across, step = blockIdx.x % blocks_across * 256 + threadIdx.x;
  await_previous_kernel();
  if (step >= p.depth) return;
  const int column = order ? order[step] : step;
  f32 rest = u32(column) < u32(columns) ? cast<f32>(source[token * row_stride + column * column_stride]) : 0;
#pragma unroll
  for (int term = 0; term < TERMS; ++term) {
    // Rounding up could overflow.
    const X part = cast<X>(TERMS > 1 && rest == rest ? __uint_as_float(__float_as_uint(rest) & ~0xffffu) : rest);
    const_cast<X*>(p.x)[(i64(term) * p.tokens + token) * p.x_pitch + step] = part;
    rest = isinf(rest) ? 0 : rest - cast<f32>(part);
  }
}
