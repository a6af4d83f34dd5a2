// What a triangular solve needs to know of a matrix.
#include "rusparse/sparse.cuh"

struct Diagonal {
  const Index *offsets, *indices;
  const Value* values;
  Index *starts, *ends;
  Value* found;
  i64 rows, shift;
};

__global__ __launch_bounds__(kThreads) void find_diagonal(const __grid_constant__ Diagonal p) {
  const i64 row = thread_number(), column = row + p.shift;
  if (row >= p.rows) return;
  await_previous_kernel();
  const i64 end = p.offsets[row + 1];
  const i64 start = first_where(p.offsets[row], end, [&](i64 entry) { return p.indices[entry] >= column; });
  const bool exists = start < end && p.indices[start] == column;
  p.starts[row] = start, p.ends[row] = start + exists, p.found[row] = exists ? p.values[start] : Value{};
}

struct Order {
  // The rows that need each row.
  const Index *starts, *ends, *dependents;
  // How many rows each still waits for.
  u64* waits;
  // It starts with the rows that need none, and then has -1.
  volatile Index* order;
  u64 *tickets, *ordered;
  i64 rows;
};

__global__ __launch_bounds__(kThreads) void order_rows(const __grid_constant__ Order p) {
  await_previous_kernel();
  const auto release = [&](i64 entry) {
    const Index row = p.dependents[entry];
    if (atomicAdd(p.waits + row, ~0ull) == 1) p.order[atomicAdd(p.ordered, 1ull)] = row;
  };
  for_each_turn(p.tickets, p.rows, [&](i64 turn, bool is_pending) {
    while (__any_sync(kAllLanes, is_pending)) {
      const Index row = is_pending ? p.order[turn] : -1;
      const i64 start = row < 0 ? 0 : p.starts[row], end = row < 0 ? 0 : p.ends[row];
      is_pending &= row < 0;
      for (i64 entry = start; end - start <= 4 && entry < end; ++entry) release(entry);
      for (u32 owners = __ballot_sync(kAllLanes, end - start > 4); owners; owners &= owners - 1) {
        const i64 its_start = from_lane(start, __ffs(owners) - 1), its_end = from_lane(end, __ffs(owners) - 1);
        for (i64 entry = its_start + lane_index(); entry < its_end; entry += 32) release(entry);
      }
    }
  });
}
