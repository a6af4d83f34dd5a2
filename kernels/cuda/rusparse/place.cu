// Stores each value at its own place. No two have one place, so unlike ruprim's scatter this needs no sort.
#include "rusparse/sparse.cuh"

struct Problem {
  const Index* places;
  const Value* values;
  Value* target;
  i64 count;
};

__global__ __launch_bounds__(kThreads) void place(const __grid_constant__ Problem p) {
  await_previous_kernel();
  if (thread_number() < p.count) p.target[p.places[thread_number()]] = p.values[thread_number()];
}
