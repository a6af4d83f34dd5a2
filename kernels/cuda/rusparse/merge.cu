// Short rows of a product of two sparse matrices. LANES threads take a row of `a`, and each follows the rows of `b` for
// CURSORS of its entries. They take the least column in turn, so the result is sorted and needs no scratch.
#include "rusparse/product.cuh"

constexpr Index kSpent = ~0ull >> (65 - 8 * sizeof(Index));

struct Cursor {
  Index entry = 0, end = 0, column = kSpent;
  Sum factor;

  INLINE void look(const Matrix& b) { column = entry < end ? b.indices[entry] : kSpent; }
};

__global__ __launch_bounds__(kThreads) void merge_rows(const __grid_constant__ Problem p) {
  const int lane = threadIdx.x % LANES;
  const bool is_mine = thread_number() / LANES < p.count;
  await_previous_kernel();
  const i64 row = is_mine ? p.rows[thread_number() / LANES] : 0;
  const i64 start = is_mine ? p.a.offsets[row] : 0, end = is_mine ? p.a.offsets[row + 1] : 0;
  Cursor cursors[CURSORS];
#pragma unroll
  for (int i = 0; i < CURSORS; ++i) {
    const i64 entry = start + i * LANES + lane;
    if (entry >= end) continue;
    cursors[i].entry = p.b.offsets[p.a.indices[entry]], cursors[i].end = p.b.offsets[p.a.indices[entry] + 1];
    cursors[i].factor = p.a.values[entry];
    cursors[i].look(p.b);
  }
  Index place = FILLS && is_mine ? p.offsets[row] : 0;
  while (true) {
    Index least = kSpent;
#pragma unroll
    for (const Cursor& cursor : cursors) least = min(least, cursor.column);
#pragma unroll
    for (int bit = 1; bit < LANES; bit *= 2) least = min(least, from_partner(least, bit));
    if (__all_sync(kAllLanes, least == kSpent)) break;
    Sum sum = {};
#pragma unroll
    for (Cursor& cursor : cursors) {
      if (cursor.column != least || least == kSpent) continue;
      if (FILLS) sum = sum + cursor.factor * p.b.values[cursor.entry];
      ++cursor.entry, cursor.look(p.b);
    }
    if (FILLS) sum = sum_of_lanes<LANES>(sum);
    if (FILLS && least != kSpent && lane == 0) p.indices[place] = least, p.values[place] = sum;
    place += least != kSpent;
  }
  if (!FILLS && is_mine && lane == 0) p.indices[row] = place;
}
