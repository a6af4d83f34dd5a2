// A triangular solve. LANES threads take an element of `x`, and poll those that it needs.
//
// `x` starts with every bit set, which no result has. So an element is its own flag, and needs no fence.
#include "rusparse/sparse.cuh"

using Part = Either<is_same<Sum, f32> || is_same<Sum, c64>, u32, u64>;
constexpr int kParts = sizeof(Sum) / sizeof(Part);

struct Problem {
  const Index *starts, *ends, *indices;
  const Sum *values, *b, *pivots;
  const Index* order;
  volatile Part* x;
  u64* tickets;
  i64 rows, width;
};

INLINE bool try_read(const Problem& p, i64 at, Sum& value) {
  Part parts[kParts];
  bool is_solved = true;
#pragma unroll
  for (int i = 0; i < kParts; ++i) is_solved &= (parts[i] = p.x[at * kParts + i]) != ~Part(0);
  memcpy(&value, parts, sizeof(Sum));
  return is_solved;
}

INLINE void publish(const Problem& p, i64 at, Sum value) {
  Part parts[kParts];
  memcpy(parts, &value, sizeof(Sum));
#pragma unroll
  for (int i = 0; i < kParts; ++i) p.x[at * kParts + i] = min(parts[i], ~Part(1));
}

__global__ __launch_bounds__(kThreads) void substitute(const __grid_constant__ Problem p) {
  await_previous_kernel();
  const u32 group = kAllLanes >> (32 - LANES) << (lane_index() / LANES * LANES);
  for_each_turn(p.tickets, p.rows * p.width * LANES, [&](i64 turn, bool is_pending) {
    const i64 element = is_pending ? turn / LANES : 0, row = p.order[element / p.width], column = element % p.width;
    const i64 end = is_pending ? p.ends[row] : 0;
    const Sum b = p.b[row * p.width + column], pivot = p.pivots ? p.pivots[row] : Sum{};
    i64 entry = p.starts[row] + turn % LANES, needed = 0;
    Sum sum = {}, factor = {}, solved;
    const auto fetch = [&] {
      if (entry < end) needed = p.indices[entry] * p.width + column, factor = p.values[entry];
    };
    fetch();
    while (__any_sync(kAllLanes, is_pending)) {
      for (; entry < end && try_read(p, needed, solved); entry += LANES, fetch()) sum = sum + factor * solved;
      const bool is_ready = !(__ballot_sync(kAllLanes, entry < end) & group);
      const Sum rest = b - sum_of_lanes<LANES>(sum);
      if (is_pending && is_ready && turn % LANES == 0)
        publish(p, row * p.width + column, p.pivots ? over(rest, pivot) : rest);
      is_pending &= !is_ready;
    }
  });
}
