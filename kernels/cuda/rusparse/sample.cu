// A dense product, at some entries alone. LANES threads take an entry.
#include "rusparse/sparse.cuh"

struct Problem {
  const Index *rows, *columns;
  const Value *x, *y;
  Sum* out;
  i64 entries, depth;
};

__global__ __launch_bounds__(kThreads) void sample(const __grid_constant__ Problem p) {
  const i64 entry = min(thread_number() / LANES, p.entries - 1);
  await_previous_kernel();
  const Value *x = p.x + p.rows[entry] * p.depth, *y = p.y + p.columns[entry] * p.depth;
  Sum sum = {};
#pragma unroll 4
  for (i64 i = threadIdx.x % LANES; i < p.depth; i += LANES) sum = sum + cast<Sum>(x[i]) * cast<Sum>(y[i]);
  sum = sum_of_lanes<LANES>(sum);
  if (thread_number() == entry * LANES) p.out[entry] = sum;
}
