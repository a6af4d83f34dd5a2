// Moves elements between a dense tensor and the places in a table that indices choose.
//
// Macros: BYTES (of an element), INDICES (their type), SCATTER (into the table), RANK, INDEX.
#include "ruda/fault.cuh"
#include "ruda/nest.cuh"
using namespace ruda;

using Element = Bytes<BYTES>;
constexpr int kThreads = 256, kUnroll = 4;

struct Problem {
  Element *dense, *origins;
  const INDICES* indices;
  u64 steps;
  i64 len, stride;
  Reporter reporter;
};

__global__ __launch_bounds__(kThreads) void lookup(const __grid_constant__ Problem p, const Nest<RANK, 3> nest) {
  const auto step = [](int turn) { return (INDEX(blockIdx.x) * kUnroll + turn) * kThreads + threadIdx.x; };
  Element *dense[kUnroll], *chosen[kUnroll], held[kUnroll];
  i64 indices[kUnroll];
  bool moves[kUnroll];
  await_previous_kernel();
#pragma unroll
  for (int turn = 0; turn < kUnroll; ++turn) {
    const auto offsets = nest.locate(step(turn));
    dense[turn] = p.dense + offsets.at[0], chosen[turn] = p.origins + offsets.at[1];
    indices[turn] = step(turn) < INDEX(p.steps) ? p.indices[offsets.at[2]] : 0;
  }
#pragma unroll
  for (int turn = 0; turn < kUnroll; ++turn) {
    const u64 position = indices[turn] < 0 ? indices[turn] + p.len : indices[turn];
    moves[turn] = step(turn) < INDEX(p.steps) && position < p.len;
    chosen[turn] += position * p.stride;
    if (moves[turn]) held[turn] = *(SCATTER ? dense : chosen)[turn];
  }
#pragma unroll
  for (int turn = 0; turn < kUnroll; ++turn) {
    if (moves[turn]) *(SCATTER ? chosen : dense)[turn] = held[turn];
    else if (step(turn) < INDEX(p.steps)) p.reporter.report(indices[turn], p.len);
  }
}
