// An incomplete LU or Cholesky factorisation, in place. A thread takes a row, and polls those that it needs.
//
// Macros: IS_CHOLESKY.
#include "rusparse/sparse.cuh"

struct Problem {
  const Index *offsets, *indices, *pivots, *order;
  Sum* values;
  volatile int* are_done;
  u64* tickets;
  i64 rows;
};

struct Run {
  i64 start, end;
};

// Visits the pairs of entries that have one column. It walks the shorter run, so that a dense row costs little.
template <class Visit>
INLINE void for_each_common(const Problem& p, Run own, Run its, Visit visit) {
  const bool is_swapped = its.end - its.start < own.end - own.start;
  for (Run walked = is_swapped ? its : own, other = is_swapped ? own : its; walked.start < walked.end; ++walked.start) {
    const Index column = p.indices[walked.start];
    other.start = first_where(other.start, other.end, [&](i64 entry) { return p.indices[entry] >= column; });
    if (other.start == other.end || p.indices[other.start] != column) continue;
    visit(p.values[is_swapped ? other.start : walked.start], p.values[is_swapped ? walked.start : other.start]);
  }
}

INLINE void eliminate(const Problem& p, i64 row, i64 entry) {
  const i64 above = p.indices[entry], its_pivot = p.pivots[above];
  Sum value = p.values[entry];
  if constexpr (IS_CHOLESKY) {
    for_each_common(p, {p.offsets[row], entry}, {p.offsets[above], its_pivot},
                    [&](Sum own, Sum its) { value = value - own * conjugate(its); });
    value = over(value, p.values[its_pivot]);
    p.values[p.pivots[row]] = p.values[p.pivots[row]] - value * conjugate(value);
  } else {
    value = over(value, p.values[its_pivot]);
    for_each_common(p, {entry + 1, p.offsets[row + 1]}, {its_pivot + 1, p.offsets[above + 1]},
                    [&](Sum& own, Sum its) { own = own - value * its; });
  }
  p.values[entry] = value;
}

__global__ __launch_bounds__(kThreads) void factor(const __grid_constant__ Problem p) {
  await_previous_kernel();
  for_each_turn(p.tickets, p.rows, [&](i64 turn, bool is_pending) {
    const i64 row = p.order[is_pending ? turn : 0], pivot = p.pivots[row];
    for (i64 entry = p.offsets[row]; __any_sync(kAllLanes, is_pending);) {
      for (; is_pending && entry < pivot && p.are_done[p.indices[entry]]; ++entry)
        __threadfence(), eliminate(p, row, entry);
      if (is_pending && entry == pivot) {
        if constexpr (IS_CHOLESKY) {
          const auto square = cast<decltype(size_of(Sum{}))>(p.values[pivot]);
          p.values[pivot] = cast<Sum>(square < 0 ? 0 : sqrt(square));
        }
        __threadfence();
        p.are_done[row] = 1, is_pending = false;
      }
    }
  });
}
