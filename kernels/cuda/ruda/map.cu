// target = FUNCTION(inputs), element by element, with casts and any strides.
//
// Macros: TARGET (a type) and TARGET_ALIGNED; INPUTS (their count) and INPUT_1 to INPUT_3 (the arguments of `Input`);
// RANK, INDEX (u32 or u64), THREADS; RUN and UNROLL, or SIDE.
#include "ruda/function.cuh"

// The nest's columns are the target, the inputs, and the positions along the inner axis and across it.
constexpr int kColumn = 4, kRow = 5;

struct Problem {
  Constants constants;
  // An address, or a number that stands for every element.
  Vector<u64, 2> slots[4];
  u64 steps;
  i64 columns, rows;
  i64 column_strides[4], row_strides[4];
};

enum Access { kNumber, kRepeated, kAligned, kStrided, kTransposed };

template <int Slot, class Stored, class Computed, Access How>
struct Input {
  using Bits = Raw<Stored>;
  Vector<Bits, RUN> held[UNROLL];

  INLINE static const Bits* at(const Problem& p, const Vector<i64, 8>& offsets) {
    return reinterpret_cast<const Bits*>(p.slots[Slot].at[0]) + offsets.at[Slot];
  }

  INLINE void fetch(const Problem& p, int turn, const Vector<i64, 8>& offsets, int count) {
    if constexpr (How == kRepeated) {
      held[turn].at[0] = load_run<1, false>(at(p, offsets), 0, count).at[0];
    } else if constexpr (How != kNumber) {
      held[turn] = load_run<RUN, How == kAligned>(at(p, offsets), p.column_strides[Slot], count);
    }
  }

#ifdef SIDE
  // A thread takes one column of the tile, and every `THREADS / SIDE`th row.
  INLINE void fetch_tile(const Problem& p, const Vector<i64, 8>& corner, int rows, int columns) {
    const int fast = threadIdx.x % SIDE, first = threadIdx.x / SIDE;
#pragma unroll
    for (int turn = 0; turn < UNROLL && How != kNumber; ++turn) {
      const int slow = first + turn * (THREADS / SIDE);
      const int row = How == kTransposed ? fast : slow, column = How == kTransposed ? slow : fast;
      const Bits* source = at(p, corner) + row * p.row_strides[Slot] + column * p.column_strides[Slot];
      held[turn] = load_run<1, false>(source, 0, row < rows && column < columns);
    }
  }

  INLINE void turn_tile() {
    if constexpr (How == kTransposed) {
      __shared__ Bits tile[SIDE][SIDE + (sizeof(Bits) < 4 ? 4 / sizeof(Bits) : 1)];
      const int fast = threadIdx.x % SIDE, first = threadIdx.x / SIDE;
#pragma unroll
      for (int turn = 0; turn < UNROLL; ++turn) tile[first + turn * (THREADS / SIDE)][fast] = held[turn].at[0];
      __syncthreads();
#pragma unroll
      for (int turn = 0; turn < UNROLL; ++turn) held[turn].at[0] = tile[fast][first + turn * (THREADS / SIDE)];
    }
  }
#endif

  INLINE Computed value(const Problem& p, int turn, int i) const {
    if constexpr (How == kNumber) return *reinterpret_cast<const Computed*>(&p.slots[Slot]);
    else return cast_raw<Computed, Stored>(held[turn].at[How == kRepeated ? 0 : i]);
  }
};

struct Inputs {
  Input<1, INPUT_1> first;
  Input<2, INPUT_2> second;
  Input<3, INPUT_3> third;

  template <class Visit>
  INLINE void each(Visit visit) {
    visit(first), visit(second), visit(third);
  }

  INLINE TARGET result(const Problem& p, int turn, int i) const {
#if INPUTS == 1
    return cast<TARGET>(FUNCTION(first.value(p, turn, i)));
#elif INPUTS == 2
    return cast<TARGET>(FUNCTION(first.value(p, turn, i), second.value(p, turn, i)));
#else
    return cast<TARGET>(FUNCTION(first.value(p, turn, i), second.value(p, turn, i), third.value(p, turn, i)));
#endif
  }
};

#ifndef SIDE
// A step is a run along the inner axis. All of a thread's loads are in flight before its first store.
__global__ __launch_bounds__(THREADS) void map(const __grid_constant__ Problem p, const Nest<RANK, 6> nest) {
  await_previous_kernel();
  Inputs inputs;
  Vector<i64, 8> offsets[UNROLL];
  int counts[UNROLL];
#pragma unroll
  for (int turn = 0; turn < UNROLL; ++turn) {
    const INDEX step = (INDEX(blockIdx.x) * UNROLL + turn) * THREADS + threadIdx.x;
    offsets[turn] = nest.locate(step);
    counts[turn] = step >= INDEX(p.steps) ? 0 : RUN == 1 ? 1 : steps_left(offsets[turn].at[kColumn], p.columns, RUN);
  }
  for_each_run<RUN>(counts, [&](int turn, int count) {
    inputs.each([&](auto& input) { input.fetch(p, turn, offsets[turn], count); });
  });
#pragma unroll
  for (int turn = 0; turn < UNROLL; ++turn) {
    Vector<TARGET, RUN> results;
#pragma unroll
    for (int i = 0; i < RUN; ++i) results.at[i] = inputs.result(p, turn, i);
    TARGET* target = reinterpret_cast<TARGET*>(p.slots[0].at[0]) + offsets[turn].at[0];
    store_run<TARGET_ALIGNED>(target, p.column_strides[0], counts[turn], results);
  }
}
#else
// A step is a square tile, which the transposed inputs cross in shared memory.
__global__ __launch_bounds__(THREADS) void map(const __grid_constant__ Problem p, const Nest<RANK, 6> nest) {
  const auto corner = nest.locate(blockIdx.x);
  const int rows = steps_left(corner.at[kRow], p.rows, SIDE), columns = steps_left(corner.at[kColumn], p.columns, SIDE);
  await_previous_kernel();
  Inputs inputs;
  inputs.each([&](auto& input) { input.fetch_tile(p, corner, rows, columns); });
  inputs.each([&](auto& input) { input.turn_tile(); });
  const int column = threadIdx.x % SIDE;
  TARGET* target = reinterpret_cast<TARGET*>(p.slots[0].at[0]) + corner.at[0] + column * p.column_strides[0];
#pragma unroll
  for (int turn = 0; turn < UNROLL; ++turn) {
    const int row = threadIdx.x / SIDE + turn * (THREADS / SIDE);
    if (row < rows && column < columns) target[row * p.row_strides[0]] = inputs.result(p, turn, 0);
  }
}
#endif
