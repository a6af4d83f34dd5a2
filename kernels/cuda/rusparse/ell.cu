// ELL's product: a thread to a row, whose neighbours' slots are beside its own.
#include "rusparse/sparse.cuh"

constexpr int kBatch = 4;

struct Problem {
  const Index* indices;
  const Value *values, *x;
  const Sum* addend;
  Sum* out;
  i64 rows, slots;
  Factor alpha, beta;
};

__global__ __launch_bounds__(kThreads) void multiply_ell(const __grid_constant__ Problem p) {
  const i64 row = thread_number();
  if (row >= p.rows) return;
  await_previous_kernel();
  Sum sum = {};
  for (i64 first = 0; first < p.slots; first += kBatch) {
    Index columns[kBatch];
    Value values[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      columns[i] = first + i < p.slots ? load_once(p.indices + (first + i) * p.rows + row) : -1;
      if (first + i < p.slots) values[i] = load_once(p.values + (first + i) * p.rows + row);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      sum = sum + cast<Sum>(values[i]) * cast<Sum>(columns[i] < 0 ? Value{} : p.x[columns[i]]);
  }
  p.out[row] = p.addend ? p.alpha(sum) + p.beta(p.addend[row]) : p.alpha(sum);
}
