// One round of a reduction: `sharers` threads fold a part of the steps of a result, and then merge their states.
//
// Macros: FOLD, STORED, COMPUTED, OUT; FROM_STATES and TO_STATES (between rounds); ALONG (runs lie along the steps, not
// across the results), RUN, ALIGNED; KEPT_RANK, REDUCED_RANK, INDEX; IS_MAPPED, if each element goes through MAPPING.
#include "ruda/nest.cuh"
#include "ruprim/fold.cuh"
#if IS_MAPPED
#include "ruprim/elementwise.cuh"
#define MAPPED(x) cast<COMPUTED>(MAPPING(x))
#else
#define MAPPED(x) x
#endif
using namespace ruda;

using F = Either<FROM_STATES, fold::Again<fold::FOLD<COMPUTED>>, fold::FOLD<COMPUTED>>;
using State = F::State;
using Loaded = Either<FROM_STATES, State, Raw<STORED>>;

constexpr int kThreads = 256, kUnroll = RUN * sizeof(Loaded) < 16 ? 8 : 4, kResults = ALONG ? 1 : RUN;

// Both nests count runs. Their columns are the operand, the result or the position, and the place in the inner axis.
struct Problem {
  const Loaded* x;
  void* out;
  u64 kept_steps, reduced_steps, part_steps;
  i64 run_len, run_strides[2];
  // Of a state, between rounds.
  i64 result_stride, part_stride;
  Divisor tiles;
  // Negative for none.
  f64 divisor;
  u32 root, sharers;
};

template <class T>
INLINE T finish(const Problem& p, T x) {
  if constexpr (is_complex<T>) {
    return {finish(p, x.re), finish(p, x.im)};
  } else if constexpr (is_float<T>) {
    if (p.divisor < 0) return x;
    return p.root ? sqrt(x / p.divisor) : x / p.divisor;
  } else {
    return x;
  }
}

template <class L>
INLINE auto value_of(L x) {
  if constexpr (FROM_STATES) return x;
  else return MAPPED((cast_raw<COMPUTED, STORED>(x)));
}

__global__ __launch_bounds__(kThreads) void reduce(const __grid_constant__ Problem p, const Nest<KEPT_RANK, 3> kept,
                                                   const Nest<REDUCED_RANK, 3> reduced) {
  const u32 slots = kThreads >> (__ffs(p.sharers) - 1), fastest = ALONG ? p.sharers : slots;
  const u32 fast = threadIdx.x & (fastest - 1), slow = threadIdx.x >> (__ffs(fastest) - 1),
            sharer = ALONG ? fast : slow;
  const u32 part = p.tiles.quotient(blockIdx.x);
  const INDEX own = INDEX(p.tiles.remainder(blockIdx.x)) * slots + (ALONG ? slow : fast);
  const auto place = kept.locate(own);
  const int results = own >= INDEX(p.kept_steps) ? 0 : kResults == 1 ? 1 : steps_left(place.at[2], p.run_len, RUN);
  const auto result_at = [&](int i) { return place.at[1] + (ALONG ? 0 : i * p.run_strides[1]); };
  await_previous_kernel();

  State states[kResults];
#pragma unroll
  for (State& state : states) state = F::start();
  // Each result's first element, which is loaded only for a fold that uses it.
  const auto origins = load_run<kResults, false>(p.x + place.at[0], p.run_strides[0], results);
  const INDEX first = part * p.part_steps, end = results == 0 ? 0 : min(first + p.part_steps, p.reduced_steps);
  for (INDEX step = first + sharer; step < end; step += kUnroll * p.sharers) {
    Vector<Loaded, RUN> runs[kUnroll];
    i64 offsets[kUnroll], positions[kUnroll];
    int counts[kUnroll];
#pragma unroll
    for (int turn = 0; turn < kUnroll; ++turn) {
      const INDEX mine = step + turn * p.sharers;
      const auto at = reduced.locate(mine);
      counts[turn] = mine >= end ? 0 : ALONG && RUN > 1 ? steps_left(at.at[2], p.run_len, RUN) : results;
      offsets[turn] = place.at[0] + at.at[0], positions[turn] = at.at[1];
    }
    for_each_run<RUN>(counts, [&](int turn, int count) {
      runs[turn] = load_run<RUN, ALIGNED>(p.x + offsets[turn], p.run_strides[0], count);
    });
    // Each batch is folded by itself first, which keeps the chains of additions short.
#pragma unroll
    for (int result = 0; result < kResults; ++result) {
      const auto each = [&](auto visit) {
#pragma unroll
        for (int turn = 0; turn < kUnroll; ++turn) {
#pragma unroll
          for (int i = ALONG ? 0 : result; i < (ALONG ? RUN : result + 1); ++i) {
            const i64 position = positions[turn] + (ALONG ? i * p.run_strides[1] : 0);
            if (i < counts[turn]) visit(value_of(runs[turn].at[i]), position);
          }
        }
      };
      states[result] = F::merge(states[result], fold::of_batch(F(), value_of(origins.at[result]), each));
    }
  }

#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    const State total = fold::among_threads<F, kThreads>(states[i], ALONG ? 1 : slots, ALONG ? p.sharers : kThreads);
    if (sharer > 0 || i >= results) continue;
    if (TO_STATES) static_cast<State*>(p.out)[result_at(i) * p.result_stride + part * p.part_stride] = total;
    else static_cast<OUT*>(p.out)[result_at(i)] = cast<OUT>(finish(p, F::result(total)));
  }
}
