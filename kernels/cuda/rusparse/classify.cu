// Lists each row of `a` in the first class whose limits its part of `a @ b` is within, or else in one more.
// A list is in no fixed order.
#include "rusparse/sparse.cuh"

constexpr int kClasses = 3;

struct Problem {
  const Index *a_offsets, *a_indices, *b_offsets;
  // [classes + 1, rows], and their lengths, which start at zero.
  i64* lists;
  u64* lengths;
  i64 rows;
  struct {
    i64 entries, products;
  } limits[kClasses];

  INLINE i64 products(i64 first, i64 end, int step) const {
    i64 count = 0;
#pragma unroll 4
    for (i64 entry = first; entry < end; entry += step) {
      const Index* row = b_offsets + a_indices[entry];
      count += row[1] - row[0];
    }
    return count;
  }
};

__global__ __launch_bounds__(kThreads) void classify_rows(const __grid_constant__ Problem p) {
  __shared__ u32 lengths[kClasses + 1];
  __shared__ u64 starts[kClasses + 1];
  if (threadIdx.x <= kClasses) lengths[threadIdx.x] = 0;
  __syncthreads();
  await_previous_kernel();
  const i64 row = thread_number();
  const i64 first = row < p.rows ? p.a_offsets[row] : 0, end = row < p.rows ? p.a_offsets[row + 1] : 0;
  i64 products = end - first <= 32 ? p.products(first, end, 1) : 0;
  const bool needs_help = end - first > 32 && end - first <= p.limits[kClasses - 1].entries;
  for (u32 owners = __ballot_sync(kAllLanes, needs_help); owners; owners &= owners - 1) {
    const int owner = __ffs(owners) - 1;
    const i64 total = sum_of_lanes<32>(p.products(from_lane(first, owner) + lane_index(), from_lane(end, owner), 32));
    if (lane_index() == owner) products = total;
  }
  int chosen = kClasses;
#pragma unroll
  for (int i = kClasses - 1; i >= 0; --i) {
    if (end - first <= p.limits[i].entries && products <= p.limits[i].products) chosen = i;
  }
  const u32 slot = row < p.rows ? atomicAdd(lengths + chosen, 1u) : 0;
  __syncthreads();
  if (threadIdx.x <= kClasses && lengths[threadIdx.x] > 0)
    starts[threadIdx.x] = atomicAdd(p.lengths + threadIdx.x, u64(lengths[threadIdx.x]));
  __syncthreads();
  if (row < p.rows) p.lists[chosen * p.rows + starts[chosen] + slot] = row;
}
