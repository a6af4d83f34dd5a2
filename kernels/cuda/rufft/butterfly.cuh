// Short transforms in registers.
#pragma once
#include "rufft/fft.cuh"

// cos(2 pi k / n), at compile time.
constexpr f64 cosine(int k, int n) {
  k %= n;
  if (2 * k > n) return cosine(n - k, n);
  if (4 * k > n) return -cosine(n - 2 * k, 2 * n);
  const bool is_sine = 8 * k > n;
  const f64 angle = 6.283185307179586 * (is_sine ? f64(n - 4 * k) / (4 * n) : f64(k) / n);
  f64 sum = 1;
  for (int term = 20 + is_sine; term > 1; term -= 2) sum = 1 - sum * angle * angle / (term * (term - 1));
  return is_sine ? sum * angle : sum;
}

template <int R>
struct Roots {
  Z at[R] = {};
  constexpr Roots() {
    for (int k = 0; k < R; ++k) at[k] = {REAL(cosine(k, R)), REAL(cosine(4 * k + R, 4 * R))};
  }
};

constexpr int first_factor(int radix) {
  int factor = radix > 4 && radix % 4 == 0 ? 4 : 2;
  while (factor < radix && radix % factor != 0) ++factor;
  return factor;
}

template <int R>
INLINE void butterfly(Z (&x)[R]) {
  constexpr Roots<R> roots;
  constexpr int A = first_factor(R), B = R / A;
  if constexpr (R == 2) {
    const Z first = x[0];
    x[0] = first + x[1], x[1] = first - x[1];
  } else if constexpr (B == 1) {
    Z sums[R / 2 + 1], differences[R / 2 + 1];
    const Z first = x[0];
#pragma unroll
    for (int j = 1; j <= R / 2; ++j) sums[j] = x[j] + x[R - j], differences[j] = x[j] - x[R - j], x[0] = x[0] + sums[j];
#pragma unroll
    for (int k = 1; k <= R / 2; ++k) {
      Z even = first + sums[1] * roots.at[k].re, odd = differences[1] * roots.at[k].im;
#pragma unroll
      for (int j = 2; j <= R / 2; ++j) {
        even = even + sums[j] * roots.at[j * k % R].re, odd = odd + differences[j] * roots.at[j * k % R].im;
      }
      x[k] = even - times_minus_i(odd), x[R - k] = even + times_minus_i(odd);
    }
  } else if constexpr (B > 1) {
    Z rows[A][B];
#pragma unroll
    for (int j = 0; j < B; ++j) {
      Z column[A];
#pragma unroll
      for (int k = 0; k < A; ++k) column[k] = x[k * B + j];
      butterfly(column);
#pragma unroll
      for (int k = 0; k < A; ++k) {
        rows[k][j] = j * k == 0 ? column[k] : 4 * j * k == R ? times_minus_i(column[k]) : column[k] * roots.at[j * k];
      }
    }
#pragma unroll
    for (int k = 0; k < A; ++k) {
      butterfly(rows[k]);
#pragma unroll
      for (int j = 0; j < B; ++j) x[k + A * j] = rows[k][j];
    }
  }
}
