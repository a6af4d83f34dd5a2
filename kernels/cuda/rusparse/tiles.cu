// The products of CSR, BSR and COO. A walk takes a step for each entry and, but in COO, one for each row's start. A
// block takes STEPS of it, whatever the rows' lengths: it finds every product, and then sums the rows that start in it.
// What it has of the row before those is carried to `carries.cu`.
//
// Macros: LANES, a block's columns or the rows of BSR's blocks; BLOCK_COLUMNS, which is 0 but in BSR; LISTS_ROWS.
#include "rusparse/sparse.cuh"

constexpr int kTerms = STEPS * LANES, kTurns = (kTerms + kThreads - 1) / kThreads;

struct Problem {
  // The offsets, or each entry's row.
  const Index *rows, *indices;
  const Value* values;
  // The rows that start before each grain of the walk. A tile has `grains`.
  const i64* first_rows;
  const Value* x;
  const Sum* addend;
  Sum *out, *carries;
  i64* carry_rows;
  i64 entries, width, chunks, grains;
  Factor alpha, beta;
};

// With no branch between the loads, so that all are in flight together.
INLINE void find_terms(const Problem& p, Sum* terms, i64 first, int count, i64 first_column) {
  const auto entry = [&](int turn) { return first + min(int(turn * kThreads + threadIdx.x) / LANES, count - 1); };
  const auto lane = [&](int turn) { return (turn * kThreads + threadIdx.x) % LANES; };
  Index columns[kTurns];
  Sum own[kTurns] = {};
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) columns[turn] = load_once(p.indices + entry(turn));
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if constexpr (BLOCK_COLUMNS == 0) {
      const i64 at = LANES == 1 ? columns[turn] : columns[turn] * p.width + min(first_column + lane(turn), p.width - 1);
      own[turn] = cast<Sum>(load_once(p.values + entry(turn))) * cast<Sum>(p.x[at]);
    } else {
      const Value* row = p.values + (entry(turn) * LANES + lane(turn)) * BLOCK_COLUMNS;
      const Value* x = p.x + i64(columns[turn]) * BLOCK_COLUMNS;
#pragma unroll 4
      for (int i = 0; i < BLOCK_COLUMNS; ++i) own[turn] = own[turn] + cast<Sum>(row[i]) * cast<Sum>(x[i]);
    }
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (turn * kThreads + threadIdx.x < kTerms) terms[turn * kThreads + threadIdx.x] = own[turn];
  }
}

// Lists where COO's rows start, and returns how many do.
INLINE int find_starts(const Problem& p, u16* starts, i64 first, int count) {
  __shared__ int total;
  const int own = threadIdx.x * kTurns;
  Index rows[kTurns + 1];
#pragma unroll
  for (int i = 0; i <= kTurns; ++i) rows[i] = first + own + i == 0 ? -1 : p.rows[first + min(own + i, count) - 1];
  int found = 0;
#pragma unroll
  for (int i = 0; i < kTurns; ++i) found += rows[i] != rows[i + 1];
  found = sum_before<kThreads>(found);
#pragma unroll
  for (int i = 0; i < kTurns; ++i) {
    if (rows[i] != rows[i + 1]) starts[found++] = own + i;
  }
  if (threadIdx.x == kThreads - 1) starts[total = found] = count;
  __syncthreads();
  return total;
}

__global__ __launch_bounds__(kThreads) void multiply_tiles(const __grid_constant__ Problem p) {
  __shared__ Sum terms[kTerms];
  // Of the carry, and then of each row.
  __shared__ u16 bounds[STEPS + 2];
  const u32 chunks = LANES == 32 ? p.chunks : 1;
  const i64 tile = blockIdx.x / chunks, first_column = blockIdx.x % chunks * LANES;
  await_previous_kernel();
  const i64 first_row = LISTS_ROWS ? 0 : p.first_rows[tile * p.grains];
  int rows = LISTS_ROWS ? 0 : p.first_rows[(tile + 1) * p.grains] - first_row;
  const i64 first = tile * STEPS - first_row;
  const int count = min(i64(STEPS - rows), p.entries - first);
  const auto bound = [&](int row) { return min(i64(load_once(p.rows + first_row + row)) - first, i64(count)); };
  const i64 early = LISTS_ROWS ? 0 : bound(min(int(threadIdx.x), rows));
  if (count > 0) find_terms(p, terms, first, count, first_column);
  if (threadIdx.x == 0) bounds[0] = 0;
  if constexpr (LISTS_ROWS) {
    rows = find_starts(p, bounds + 1, first, count);
  } else {
    for (int row = threadIdx.x; row <= rows; row += kThreads) bounds[row + 1] = row < kThreads ? early : bound(row);
    __syncthreads();
  }

  for (int item = threadIdx.x; item - lane_index() < (rows + 1) * LANES; item += kThreads) {
    const int run = min(item / LANES, rows), start = bounds[run];
    const i64 column = first_column + item % LANES;
    const bool exists = item / LANES <= rows && column < p.width;
    const int len = exists ? bounds[run + 1] - start : 0;
    const Sum sum = p.alpha(sum_run<LANES < 8 ? 32 : STEPS>(terms, start * LANES + item % LANES, len, LANES));
    if (!exists) continue;
    const i64 row = LISTS_ROWS ? p.rows[first + start] : first_row + run - 1, at = row * p.width + column;
    if (run > 0) p.out[at] = p.addend ? sum + p.beta(p.addend[at]) : sum;
    else p.carries[tile * p.width + column] = sum, p.carry_rows[tile] = len > 0 ? row : -1;
  }
}
