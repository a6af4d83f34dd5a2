// target = FUNCTION(source), for a permutation with short or uneven axes. A block reads a box in the source's order,
// and writes it in the target's. Every box has one shape, so a thread finds its offsets once: the last along an axis is
// moved back to overlap the one before.
//
// Macros: TARGET, SOURCE and COMPUTED (types); TURNS, a thread's elements of a box.
#include "ruda/function.cuh"

constexpr int kThreads = 256, kMostLoops = 16;

// Innermost first. The grid's strides are the target's and the source's. A box's are its own side's and the stage's.
struct Loops {
  i64 rank;
  Divisor lens[kMostLoops];
  i64 strides[kMostLoops][2];
};

struct Problem {
  Constants constants;
  TARGET* target;
  const Raw<SOURCE>* source;
  u64 boxes, volume;
  Loops grid, writing, reading;
  i64 overlaps[kMostLoops][2];
};

// Scatters the banks, whatever the strides are.
INLINE u32 shuffled(u32 place) {
  constexpr u32 kInWord = sizeof(TARGET) < 4 ? 4 / sizeof(TARGET) : 1;
  return place ^ (place / (32 * kInWord) * 0x9e3779b1u >> 27) * kInWord;
}

// An element beyond the box stands for its last, so that no access needs a guard.
INLINE void locate(const Problem& p, const Loops& loops, int (&offsets)[TURNS], u32 (&places)[TURNS]) {
  u32 rest[TURNS];
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    rest[turn] = min(turn * kThreads + threadIdx.x, u32(p.volume) - 1), offsets[turn] = places[turn] = 0;
  }
#pragma unroll 1
  for (int axis = 0; axis < int(loops.rank); ++axis) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      const u32 position = loops.lens[axis].remainder(rest[turn]);
      offsets[turn] += position * int(loops.strides[axis][0]), places[turn] += position * int(loops.strides[axis][1]);
      rest[turn] = loops.lens[axis].quotient(rest[turn]);
    }
  }
}

INLINE int2 corner_of(const Problem& p, u32 box) {
  int2 corner = {};
#pragma unroll 1
  for (int axis = 0; axis < int(p.grid.rank); box = p.grid.lens[axis++].quotient(box)) {
    const u32 position = p.grid.lens[axis].remainder(box), is_last = position + 1 == u32(p.grid.lens[axis].value);
    corner.x += position * int(p.grid.strides[axis][0]) - is_last * int(p.overlaps[axis][0]);
    corner.y += position * int(p.grid.strides[axis][1]) - is_last * int(p.overlaps[axis][1]);
  }
  return corner;
}

__global__ __launch_bounds__(kThreads, 4) void permute(const __grid_constant__ Problem p) {
  __shared__ TARGET stages[2][kThreads * TURNS];
  int sources[TURNS], targets[TURNS];
  u32 places[TURNS];
  locate(p, p.reading, sources, places);
  locate(p, p.writing, targets, places);
#pragma unroll
  for (u32& place : places) place = shuffled(place);
  Raw<SOURCE> held[TURNS];
  int2 next;
  const auto fetch = [&](u32 box) {
    next = corner_of(p, box);
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) held[turn] = p.source[next.y + sources[turn]];
  };
  await_previous_kernel();
  fetch(blockIdx.x);
  for (u32 box = blockIdx.x, side = 0; box < u32(p.boxes); side ^= 1) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      stages[side][shuffled(turn * kThreads + threadIdx.x)] =
          cast<TARGET>(FUNCTION(cast_raw<COMPUTED, SOURCE>(held[turn])));
    }
    const int corner = next.x;
    if ((box += gridDim.x) < u32(p.boxes)) fetch(box);
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      if (turn * kThreads + threadIdx.x < u32(p.volume)) p.target[corner + targets[turn]] = stages[side][places[turn]];
    }
  }
}
