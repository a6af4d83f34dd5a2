// The pass that a long real transform adds to its complex one. Both sides are complex, and may be the same lines.
//
// Macros: the PAIRS of a block, and its THREADS.
#include "rufft/fft.cuh"

constexpr int kTurns = PAIRS / THREADS;

__global__ __launch_bounds__(THREADS) void untangle(const __grid_constant__ Problem p, const Nest<RANK, 3> lines) {
  const i64 half = p.order / 2, middle = half / 2;
  const u32 blocks = middle / PAIRS + 1;
  const i64 first = i64(blockIdx.x % blocks) * PAIRS + threadIdx.x;
  const auto offsets = lines.locate(INDEX(blockIdx.x / blocks));
  const Z* source = reinterpret_cast<const Z*>(p.source) + offsets.at[0];
  Z* target = reinterpret_cast<Z*>(p.target) + offsets.at[1];
  Z low[kTurns], high[kTurns];
  await_previous_kernel();
  // The transform of the pairs has no element `half`. It would be the first again.
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const i64 k = min(first + turn * THREADS, middle), mirror = FORM == kFromReal && k == 0 ? 0 : half - k;
    low[turn] = p.taken(source[k * p.source_stride]), high[turn] = p.taken(source[mirror * p.source_stride]);
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const i64 k = first + turn * THREADS;
    if (k > middle) break;
    if (FORM == kToReal && k == 0) low[turn].im = high[turn].im = 0;
    untangle_pair(low[turn], high[turn], times_minus_i(p.root(1, k)));
    target[k * p.target_stride] = p.given(low[turn]);
    if (FORM == kFromReal || k > 0) target[(half - k) * p.target_stride] = p.given(high[turn]);
  }
}
