// What the sparse kernels share. Each has 256 threads, and one `Problem` whose fields are all eight bytes.
//
// Macros: TYPE, of the values; INDEX.
#pragma once
#include "ruda/warp.cuh"
#include "ruprim/number.cuh"
using namespace ruda;

using Value = TYPE;
using Index = INDEX;
using Sum = Either<is_half<Value>, f32, Value>;
constexpr int kThreads = 256;

template <class T> INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) { return plus(a, b); }
template <class T> INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) { return minus(a, b); }
template <class T> INLINE Complex<T> operator*(Complex<T> a, Complex<T> b) { return times(a, b); }
template <class T> INLINE T conjugate(T x) { return x; }
template <class T> INLINE Complex<T> conjugate(Complex<T> z) { return {z.re, -z.im}; }
template <class T> INLINE T size_of(T x) { return fabs(x); }
template <class T> INLINE T size_of(Complex<T> z) { return fabs(z.re) + fabs(z.im); }
template <class T> INLINE T over(T a, T b) { return a / b; }

// With no overflow on the way.
template <class T>
INLINE Complex<T> over(Complex<T> a, Complex<T> b) {
  const T scale = fmax(fabs(b.re), fabs(b.im));
  const Complex<T> unit = {b.re / scale, -b.im / scale}, product = Complex<T>{a.re / scale, a.im / scale} * unit;
  const T norm = unit.re * unit.re + unit.im * unit.im;
  return {product.re / norm, product.im / norm};
}

struct Factor {
  f64 re, im;

  template <class T> INLINE T operator()(T x) const { return x * T(re); }

  // A real factor leaves the parts apart, so that an infinity makes no NaN.
  template <class T>
  INLINE Complex<T> operator()(Complex<T> z) const {
    return im == 0 ? Complex<T>{z.re * T(re), z.im * T(re)} : z * Complex<T>{T(re), T(im)};
  }
};

INLINE i64 thread_number() { return i64(blockIdx.x) * kThreads + threadIdx.x; }

// Loads what will not be needed again, so that it leaves the cache to what will.
template <class T>
INLINE T load_once(const T* source) {
  using Bits = Either<sizeof(T) == 2, u16, Either<sizeof(T) == 4, u32, Either<sizeof(T) == 8, u64, ulonglong2>>>;
  const Bits bits = __ldcs(reinterpret_cast<const Bits*>(source));
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

// The first position for which a predicate holds, as it does for all after it.
template <class Holds>
INLINE i64 first_where(i64 first, i64 end, Holds holds) {
  while (first < end) {
    const i64 middle = first + (end - first) / 2;
    if (holds(middle)) end = middle;
    else first = middle + 1;
  }
  return first;
}

template <int Lanes, class T>
INLINE T sum_of_lanes(T sum) {
#pragma unroll
  for (int bit = 1; bit < Lanes; bit *= 2) sum = sum + from_partner(sum, bit);
  return sum;
}

// Each lane's sum of its own `count` terms, `stride` apart. The whole warp helps with a run longer than `Short`.
template <int Short, class Size>
INLINE Sum sum_run(const Sum* terms, Size first, Size count, Size stride) {
  Sum sum = {};
  for (Size i = 0; count <= Short && i < count; ++i) sum = sum + terms[first + i * stride];
  for (u32 owners = __ballot_sync(kAllLanes, count > Short); owners; owners &= owners - 1) {
    const int owner = __ffs(owners) - 1;
    const Size its_first = from_lane(first, owner), its_count = from_lane(count, owner);
    Sum part = {};
#pragma unroll 4
    for (Size i = lane_index(); i < its_count; i += 32) part = part + terms[its_first + i * stride];
    part = sum_of_lanes<32>(part);
    if (lane_index() == owner) sum = part;
  }
  return sum;
}

// Hands out work in order, a warp at a time. So whatever a turn waits for is with a warp that is already running.
template <class Visit>
INLINE void for_each_turn(u64* tickets, i64 count, Visit visit) {
  while (true) {
    const i64 first = from_lane(lane_index() == 0 ? atomicAdd(tickets, 32ull) : 0, 0);
    if (first >= count) return;
    visit(first + lane_index(), first + lane_index() < count);
  }
}
