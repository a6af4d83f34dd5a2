// What the transform's kernels share.
//
// Macros: REAL; FORM; RANK and INDEX, of the loops over the lines, whose strides are the source's, the target's and
// the twist's.
#pragma once
#include "ruda/nest.cuh"
using namespace ruda;

enum Form { kComplex, kFromReal, kToReal };
using Z = Complex<REAL>;
using Source = Either<FORM == kFromReal, REAL, Z>;
using Target = Either<FORM == kToReal, REAL, Z>;

struct Problem {
  const Source* source;
  Target* target;
  const Z* tables;
  i64 source_stride, target_stride;
  u64 lines, order, phase;
  // Of the result's two parts, and of the source's imaginary one.
  f64 factors[3];
  f32 singles[3];

  INLINE REAL factor(int i) const { return is_same<REAL, f64> ? REAL(factors[i]) : REAL(singles[i]); }
  INLINE Z taken(Z z) const { return {z.re, z.im * factor(2)}; }
  INLINE Z given(Z z) const { return {z.re * factor(0), z.im * factor(1)}; }

  // exp(-2 pi i jk / order), where jk is below the order.
  INLINE Z root(u64 j, u64 k) const {
    Z z;
    if constexpr (is_same<REAL, f32>) sincospif(f32(i32(j * phase * k >> 32)) * -0x1p-31f, (f32*)&z.im, (f32*)&z.re);
    else sincospi(-2.0 * f64(j * k) / f64(order), (f64*)&z.im, (f64*)&z.re);
    return z;
  }
};

INLINE Z operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
INLINE Z operator-(Z a, Z b) { return {a.re - b.re, a.im - b.im}; }
INLINE Z operator*(Z a, Z b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
INLINE Z operator*(Z a, REAL b) { return {a.re * b, a.im * b}; }
INLINE Z conj(Z a) { return {a.re, -a.im}; }
INLINE Z times_minus_i(Z a) { return {a.im, -a.re}; }

// Goes between the transform of pairs of reals and twice that of the reals, at one place and its mirror.
INLINE void untangle_pair(Z& low, Z& high, Z turn) {
  const Z even = low + conj(high), odd = (low - conj(high)) * turn;
  low = even + odd, high = conj(even - odd);
}
