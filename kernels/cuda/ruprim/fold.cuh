// The ways of combining elements: `Fold` in `reduce.rs`.
#pragma once
#include "ruda/warp.cuh"
#include "ruprim/number.cuh"

namespace ruda::fold {

// A fold whose state is an element, and is its result.
template <class T>
struct Plain {
  using State = T;
  INLINE static T lift(T x, i64) { return x; }
  INLINE static T result(T state) { return state; }
};

template <class T>
struct Sum : Plain<T> {
  INLINE static T start() { return cast<T>(0); }
  INLINE static T merge(T a, T b) { return plus(a, b); }
};

template <class T>
struct Prod : Plain<T> {
  INLINE static T start() { return cast<T>(1); }
  INLINE static T merge(T a, T b) { return times(a, b); }
};

template <class T>
struct Min : Plain<T> {
  INLINE static T start() { return extreme<T, true>(); }
  INLINE static T merge(T a, T b) { return lesser(a, b); }
};

template <class T>
struct Max : Plain<T> {
  INLINE static T start() { return extreme<T, false>(); }
  INLINE static T merge(T a, T b) { return greater(a, b); }
};

template <class T>
struct Count : Sum<i64> {
  INLINE static i64 lift(T x, i64) { return x; }
};

template <class T> INLINE T squared(T x) { return x * x; }
template <class T> INLINE T squared(Complex<T> z) { return z.re * z.re + z.im * z.im; }
template <class T> INLINE T scaled(T x, T factor) { return x * factor; }
template <class T> INLINE Complex<T> scaled(Complex<T> z, T factor) { return {z.re * factor, z.im * factor}; }

// In one pass, by Chan's merging of parts.
template <class T>
struct Squares {
  using Real = decltype(squared(T()));
  struct alignas(16) State {
    T mean;
    Real count, squares;
  };

  INLINE static State start() { return {}; }
  INLINE static Real result(State state) { return state.squares; }

  INLINE static State merge(State a, State b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const Real share = b.count / (a.count + b.count), squares = a.squares + b.squares;
    const T gap = minus(b.mean, a.mean);
    // Once the squares have overflowed, the means may have too.
    const Real between = squares < extreme<Real, true>() ? squared(gap) * (a.count * share) : 0;
    return {plus(a.mean, scaled(gap, share)), a.count + b.count, squares + between};
  }
};

template <class T, bool Greatest>
struct Position {
  struct State {
    i64 position;
    T value;
  };

  INLINE static State start() { return {extreme<i64, true>(), extreme<T, !Greatest>()}; }
  INLINE static State lift(T x, i64 position) { return {position, x}; }
  INLINE static i64 result(State state) { return state.position; }
  INLINE static bool beats(T x, T y) {
    return (Greatest ? is_below(y, x) : is_below(x, y)) || (is_nan(x) && !is_nan(y));
  }

  INLINE static State merge(State a, State b) {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
};

template <class T> using ArgMin = Position<T, false>;
template <class T> using ArgMax = Position<T, true>;

// The same fold, of its own states.
template <class F>
struct Again : F {
  INLINE static typename F::State lift(typename F::State state, i64) { return state; }
};

// The state of a few values, which `each` visits with their positions.
template <class F, class T, class Each>
INLINE typename F::State of_batch(F, T, Each each) {
  typename F::State state = F::start();
  each([&](auto x, i64 position) { state = F::merge(state, F::lift(x, position)); });
  return state;
}

// All of a result's means are measured from one of its elements, so a large offset takes none of their digits.
template <class T, class Each>
INLINE typename Squares<T>::State of_batch(Squares<T>, T origin, Each each) {
  typename Squares<T>::State state = {};
  each([&](T x, i64) { state.mean = plus(state.mean, minus(x, origin)), state.count += 1; });
  state.mean = scaled(state.mean, 1 / state.count);
  each([&](T x, i64) { state.squares += squared(minus(minus(x, origin), state.mean)); });
  return state;
}

// Merges the states of threads that are `gap` apart within a `span`, into the first of them. Both are powers of two.
template <class F, int Threads>
INLINE typename F::State among_threads(typename F::State state, int gap, int span) {
  __shared__ typename F::State states[Threads];
  for (int distance = gap; distance < min(span, 32); distance *= 2)
    state = F::merge(state, from_partner(state, distance));
  const int step = max(gap, 32);
  if (span > step) {
    states[threadIdx.x] = state;
    __syncthreads();
    if ((threadIdx.x & (span - 1)) < gap) {
      for (int other = step; other < span; other += step) state = F::merge(state, states[threadIdx.x + other]);
    }
    __syncthreads();
  }
  return state;
}

// The total of a stretch of a scan since its last head, which is where a lane or a segment starts.
template <class F>
struct Stretch {
  typename F::State total;
  bool has_head;

  INLINE static Stretch empty() { return {F::start(), false}; }
  INLINE Stretch then(Stretch next) const {
    return next.has_head ? next : Stretch{F::merge(total, next.total), has_head};
  }

  // This lane's stretch joined to those of the lanes below.
  INLINE Stretch through_warp() const {
    const u32 heads = __ballot_sync(kAllLanes, has_head) & kAllLanes >> (31 - lane_index());
    const int reach = lane_index() - (31 - __clz(heads | 1));
    typename F::State sum = total;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const auto lower = from_below(sum, distance);
      if (distance <= reach) sum = F::merge(lower, sum);
    }
    return {sum, heads != 0};
  }
};

}  // namespace ruda::fold
