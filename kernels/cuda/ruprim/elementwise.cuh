// Each elementwise function, for `ruda/map.cu`. The real transcendentals are the compiler's own.
#pragma once
#include "ruprim/complex.cuh"

namespace ruda::elementwise {

#define UNARY(name, ...) template <class T> INLINE auto name(T x) { return __VA_ARGS__; }
#define BINARY(name, ...) template <class T> INLINE auto name(T a, T b) { return __VA_ARGS__; }
#define COMPLEX(name, ...) template <class T> INLINE auto name(Complex<T> z) { return __VA_ARGS__; }
// A complex result is rounded once, when it is stored.
#define TRANSCENDENTAL(name) UNARY(name, ::name(x)) COMPLEX(name, complex::name(cast<c128>(z)))

UNARY(positive, x)
BINARY(add, plus(a, b))
BINARY(subtract, minus(a, b))
BINARY(multiply, times(a, b))
UNARY(square, times(x, x))
BINARY(minimum, lesser(a, b))
BINARY(maximum, greater(a, b))
BINARY(equal, equals(a, b))
BINARY(not_equal, !equals(a, b))
BINARY(less, is_below(a, b))
BINARY(less_equal, is_below(a, b) || equals(a, b))

template <class T> INLINE T clip(T x, T low, T high) { return lesser(greater(x, low), high); }
template <class T> INLINE T multiply_add(T a, T b, T c) { return add(multiply(a, b), c); }
template <class T> INLINE T where(bool condition, T a, T b) { return condition ? a : b; }

UNARY(logical_not, !x)
BINARY(logical_and, a && b)
BINARY(logical_or, a || b)
BINARY(logical_xor, a != b)
UNARY(bitwise_invert, T(~x))
BINARY(bitwise_and, T(a & b))
BINARY(bitwise_or, T(a | b))
BINARY(bitwise_xor, T(a ^ b))
BINARY(bitwise_left_shift, T(u64(b) < 8 * sizeof(T) ? Wrapping<T>(a) << b : 0))
BINARY(bitwise_right_shift, T(u64(b) < 8 * sizeof(T) ? a >> b : a < 0 ? -1 : 0))

template <class T>
INLINE T negative(T x) {
  if constexpr (is_half<T>) return {u16(x.bits ^ 0x8000)};
  else return is_float<T> ? T(-x) : minus(T(0), x);
}

COMPLEX(negative, Complex<T>{-z.re, -z.im})
UNARY(sign, is_nan(x) ? x : T((x > 0) - (x < 0)))
COMPLEX(sign, complex::sign(cast<c128>(z)))
COMPLEX(abs, ::hypot(z.re, z.im))
COMPLEX(conj, Complex<T>{z.re, -z.im})
COMPLEX(real, z.re)
COMPLEX(imag, z.im)

template <class T>
INLINE T abs(T x) {
  if constexpr (is_half<T>) return {u16(x.bits & 0x7fff)};
  else if constexpr (is_float<T>) return fabs(x);
  else return x < 0 ? negative(x) : x;
}

UNARY(isnan, is_nan(x))
UNARY(isinf, bool(::isinf(x)))
COMPLEX(isinf, ::isinf(z.re) || ::isinf(z.im))
UNARY(isfinite, bool(::isfinite(x)))
COMPLEX(isfinite, ::isfinite(z.re) && ::isfinite(z.im))
UNARY(ceil, ::ceil(x))
UNARY(floor, ::floor(x))
UNARY(trunc, ::trunc(x))
UNARY(rint, ::rint(x))
COMPLEX(rint, Complex<T>{::rint(z.re), ::rint(z.im)})

TRANSCENDENTAL(sqrt)
TRANSCENDENTAL(exp)
TRANSCENDENTAL(expm1)
TRANSCENDENTAL(log)
TRANSCENDENTAL(log1p)
TRANSCENDENTAL(log2)
TRANSCENDENTAL(log10)
TRANSCENDENTAL(sin)
TRANSCENDENTAL(cos)
TRANSCENDENTAL(tan)
TRANSCENDENTAL(asin)
TRANSCENDENTAL(acos)
TRANSCENDENTAL(atan)
TRANSCENDENTAL(sinh)
TRANSCENDENTAL(cosh)
TRANSCENDENTAL(tanh)
TRANSCENDENTAL(asinh)
TRANSCENDENTAL(acosh)
TRANSCENDENTAL(atanh)
UNARY(erf, ::erf(x))
UNARY(rsqrt, ::rsqrt(x))
UNARY(sigmoid, (x < 0 ? ::exp(-fabs(x)) : T(1)) / (1 + ::exp(-fabs(x))))
BINARY(atan2, ::atan2(a, b))
BINARY(hypot, ::hypot(a, b))
BINARY(logaddexp, (a > b ? a : b) + ::log1p(::exp(a == b ? T(0) : -fabs(a - b))))

template <class T>
INLINE auto divide(T a, T b) {
  if constexpr (is_complex<T>) return complex::divide(cast<c128>(a), cast<c128>(b));
  else return a / b;
}

template <class T>
INLINE auto reciprocal(T x) {
  if constexpr (is_integer<T>) return T(x == 0 ? 0 : 1 / x);
  else return divide(cast<T>(1), x);
}

template <class T>
INLINE auto pow(T a, T b) {
  if constexpr (is_complex<T>) return complex::pow(cast<c128>(a), cast<c128>(b));
  else if constexpr (is_float<T>) return ::pow(a, b);
  else return power(a, u64(b));
}

// Widening a half type would lose the sign of a NaN.
template <class T>
INLINE bool signbit(T x) {
  if constexpr (is_half<T>) return x.bits >> 15;
  else return ::signbit(x);
}

template <class T>
INLINE T copysign(T a, T b) {
  if constexpr (is_half<T>) return {u16((a.bits & 0x7fff) | (b.bits & 0x8000))};
  else return ::copysign(a, b);
}

// Python's quotient and remainder, with NumPy's answers for a zero divisor.
template <class T>
INLINE Vector<T, 2> divmod(T a, T b) {
  if constexpr (is_float<T>) {
    const T rest = fmod(a, b);
    if (b == 0) return {a / b, rest};
    const bool crosses = rest != 0 && (b < 0) != (rest < 0);
    const T quotient = (a - rest) / b - crosses;
    return {quotient == 0 ? ::copysign(T(0), a / b) : ::round(quotient), crosses ? rest + b : ::copysign(rest, b)};
  } else {
    if (b == 0) return {0, 0};
    if (is_signed<T> && b == T(-1)) return {negative(a), 0};
    const T quotient = a / b, rest = a % b;
    const bool crosses = rest != 0 && (b < 0) != (rest < 0);
    return {T(quotient - crosses), T(crosses ? rest + b : rest)};
  }
}

BINARY(floor_divide, divmod(a, b).at[0])
BINARY(remainder, divmod(a, b).at[1])

template <class T>
INLINE T nextafter(T a, T b) {
  if constexpr (is_float<T>) {
    return ::nextafter(a, b);
  } else {
    const f32 x = widen(a), y = widen(b);
    if (is_nan(x) || is_nan(y) || x == y) return is_nan(x) ? a : b;
    return {u16(x == 0 ? (b.bits & 0x8000) | 1 : (x < y) == (x > 0) ? a.bits + 1 : a.bits - 1)};
  }
}

#undef UNARY
#undef BINARY
#undef COMPLEX
#undef TRANSCENDENTAL

}  // namespace ruda::elementwise
