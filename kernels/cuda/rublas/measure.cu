// One number from one or two vectors. `measure` leaves a state for each block, and `merge_states` finishes them.
//
// Macros: TYPE and OUT_TYPE; MEASURE, one of the structs below; WIDTH, the elements that one load can take.
#include "ruda/warp.cuh"
using namespace ruda;

constexpr int kThreads = 256, kLoads = 4;

using T = TYPE;
using Real = Either<is_same<T, f64> || is_same<T, c128>, f64, f32>;
using Number = Complex<Real>;

// `State` in crates/rublas/src/measure.rs.
struct State {
  f64 at[3];
};

// A measure gathers a few elements into a `Batch`, which may be narrower than the state that it is then merged into.
template <class Part>
struct Sums {
  using Batch = Vector<Part, 4>;
  static constexpr bool kTakesTwo = false;
  INLINE static State widened(Batch batch) { return {batch.at[0], batch.at[1], batch.at[2]}; }
  INLINE static State merged(State a, State b) { return {a.at[0] + b.at[0], a.at[1] + b.at[1], a.at[2] + b.at[2]}; }
  INLINE static c128 result(State state) { return {state.at[0], state.at[1]}; }
};

template <bool Conjugate>
struct Products : Sums<Real> {
  static constexpr bool kTakesTwo = true;
  INLINE static void take(Batch& sums, Number x, Number y, u64) {
    sums.at[0] = fma(x.re, y.re, sums.at[0]);
    if constexpr (is_complex<T>) {
      const Real im = Conjugate ? -x.im : x.im;
      sums.at[0] = fma(-im, y.im, sums.at[0]);
      sums.at[1] = fma(im, y.re, fma(x.re, y.im, sums.at[1]));
    }
  }
};
using Dot = Products<false>;
using Vdot = Products<true>;

struct Asum : Sums<Real> {
  INLINE static void take(Batch& sums, Number x, Number, u64) { sums.at[0] += fabs(x.re) + fabs(x.im); }
};

// Blue's algorithm: the squares of ordinary, of large and of small numbers are summed apart.
struct Nrm2 : Sums<f64> {
  static constexpr f64 kShrink = 0x1p-538, kGrow = 0x1p537;
  INLINE static void take_part(Batch& sums, f64 x) {
    const f64 shrunk = x * kShrink, grown = x * kGrow;
    if (is_same<Real, f64> && fabs(x) > 0x1p486) sums.at[1] = fma(shrunk, shrunk, sums.at[1]);
    else if (is_same<Real, f64> && fabs(x) < 0x1p-511) sums.at[2] = fma(grown, grown, sums.at[2]);
    else sums.at[0] = fma(x, x, sums.at[0]);
  }
  INLINE static void take(Batch& sums, Number x, Number, u64) {
    take_part(sums, x.re);
    if constexpr (is_complex<T>) take_part(sums, x.im);
  }
  INLINE static c128 result(State state) {
    return {hypot(hypot(sqrt(state.at[1]) / kShrink, sqrt(state.at[0])), sqrt(state.at[2]) / kGrow), 0};
  }
};

// A size and a position. Zeros start at position 0, which is right if all are zero.
struct Iamax {
  using Batch = State;
  static constexpr bool kTakesTwo = false;
  INLINE static bool beats(f64 a, f64 b) { return a > b || (a != a && b == b); }
  INLINE static void take(Batch& best, Number x, Number, u64 position) {
    const f64 size = fabs(f64(x.re)) + fabs(f64(x.im));
    if (beats(size, best.at[0])) best = {size, f64(position)};
  }
  INLINE static State widened(Batch best) { return best; }
  INLINE static State merged(State a, State b) {
    return beats(b.at[0], a.at[0]) || (!beats(a.at[0], b.at[0]) && b.at[1] < a.at[1]) ? b : a;
  }
  INLINE static c128 result(State state) { return {state.at[1], 0}; }
};

// A lone block stores the result, and any other its state.
INLINE void conclude(State state, State* states, OUT_TYPE* out) {
  __shared__ State by_warp[kThreads / 32];
  for (int bits = 1; bits < 32; bits *= 2) state = MEASURE::merged(state, from_partner(state, bits));
  if (lane_index() == 0) by_warp[warp_index()] = state;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (int warp = 1; warp < kThreads / 32; ++warp) state = MEASURE::merged(state, by_warp[warp]);
  if (gridDim.x == 1) *out = cast<OUT_TYPE>(MEASURE::result(state));
  else states[blockIdx.x] = state;
}

__global__ __launch_bounds__(kThreads) void measure(const T* x, i64 x_stride, const T* y, i64 y_stride, u64 len,
                                                    State* states, OUT_TYPE* out) {
  using Run = Vector<T, WIDTH>;
  const u64 runs = len / WIDTH, step = u64(gridDim.x) * kThreads * kLoads;
  const auto read = [](const T* vector, i64 stride, u64 run) {
    return *reinterpret_cast<const Run*>(vector + i64(run) * (WIDTH > 1 ? WIDTH : stride));
  };
  await_previous_kernel();
  State state = {};
  for (u64 first = u64(blockIdx.x) * kThreads * kLoads + threadIdx.x; first < runs; first += step) {
    Run xs[kLoads] = {}, ys[kLoads] = {};
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (first + i * kThreads >= runs) continue;
      xs[i] = read(x, x_stride, first + i * kThreads);
      if (MEASURE::kTakesTwo) ys[i] = read(y, y_stride, first + i * kThreads);
    }
    MEASURE::Batch batch = {};
#pragma unroll
    for (int i = 0; i < kLoads * WIDTH; ++i) {
      const u64 position = (first + i / WIDTH * kThreads) * WIDTH + i % WIDTH;
      const auto number = [&](const Run(&loaded)[kLoads]) { return cast<Number>(loaded[i / WIDTH].at[i % WIDTH]); };
      MEASURE::take(batch, number(xs), number(ys), position);
    }
    state = MEASURE::merged(state, MEASURE::widened(batch));
  }
  if (const u64 last = runs * WIDTH + threadIdx.x; blockIdx.x == 0 && last < len) {
    MEASURE::Batch batch = {};
    MEASURE::take(batch, cast<Number>(x[last]), cast<Number>(y[last]), last);
    state = MEASURE::merged(state, MEASURE::widened(batch));
  }
  conclude(state, states, out);
}

__global__ __launch_bounds__(kThreads) void merge_states(State* states, u32 count, OUT_TYPE* out) {
  await_previous_kernel();
  State state = {};
#pragma unroll 4
  for (u32 block = threadIdx.x; block < count; block += kThreads) state = MEASURE::merged(state, states[block]);
  conclude(state, states, out);
}
