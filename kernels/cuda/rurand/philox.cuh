// Philox4x32-10, and the values that are made from its words. The CPU's twin is crates/rurand/src/cpu.rs.
#pragma once
#include "ruda/types.cuh"

namespace ruda {

// The block so many on from a counter of two halves. Only the first word varies, which saves two products.
INLINE Vector<u32, 4> philox(u64 key, const u64 (&counter)[2], u32 offset) {
  Vector<u32, 4> x = {u32(counter[0]) + offset, u32(counter[0] >> 32), u32(counter[1]), u32(counter[1] >> 32)};
#pragma unroll
  for (u32 round = 0; round < 10; ++round) {
    const u64 a = u64(x.at[0]) * 0xd2511f53u, b = u64(x.at[2]) * 0xcd9e8d57u;
    const u32 first = u32(key) + round * 0x9e3779b9u, second = u32(key >> 32) + round * 0xbb67ae85u;
    x = {u32(b >> 32) ^ x.at[1] ^ first, u32(b), u32(a >> 32) ^ x.at[3] ^ second, u32(a)};
  }
  return x;
}

// Word `i` of a block, among those of its own width.
template <class Word>
INLINE Word word_of(const Vector<u32, 4>& block, int i) {
  if constexpr (sizeof(Word) == 4) return block.at[i];
  else return block.at[2 * i] | u64(block.at[2 * i + 1]) << 32;
}

// In [0, 1).
INLINE f32 unit(u32 word) { return f32(word >> 8) * 0x1p-24f; }
INLINE f64 unit(u64 word) { return f64(word >> 11) * 0x1p-53; }

// sqrt(-2 log u), for a u in (0, 1] that is finer near zero.
INLINE f64 radius(u64 word) { return sqrt(-2 * log((f64(word >> 1) + 0.5) * 0x1p-63)); }

INLINE f32 radius(u32 word) {
  // u is 2^exponent (1 + s) / (1 - s), with the fraction between the roots of 1/2 and 2.
  const i32 bits = __float_as_int(f32(word >> 1) + 0.5f), exponent = (bits - 0x3f3504f3) >> 23;
  const f32 fraction = __int_as_float(bits - (exponent << 23));
  f32 inverse, root;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fraction + 1));
  const f32 s = (fraction - 1) * inverse, t = s * s;
  const f32 series = -4.f - t * (4.f / 3 + t * (4.f / 5 + t * (4.f / 7 + t * (4.f / 9))));
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(fmaf(f32(31 - exponent), 1.38629436f, s * series)));
  return root;
}

// Box and Muller's. The angle is within 45 degrees of an axis, which the second word's two low bits choose.
template <class Word, class Real = decltype(unit(Word()))>
INLINE Vector<Real, 2> normal_pair(Word first, Word second) {
  const Real angle = (unit(second) - Real(0.5)) * Real(1.5707963267948966), square = angle * angle;
  constexpr int kTerms = sizeof(Real) == 4 ? 4 : 8;
  f64 factor = 1;
#pragma unroll
  for (int i = 1; i <= 2 * kTerms; ++i) factor /= i;
  Real cosine = factor, sine = factor / (2 * kTerms + 1);
#pragma unroll
  for (int even = 2 * kTerms; even > 0; even -= 2) {
    factor *= -even * (even - 1);
    cosine = cosine * square + Real(factor), sine = sine * square + Real(factor / (even - 1));
  }
  const Real length = second & 2 ? -radius(first) : radius(first), x = cosine * length, y = sine * angle * length;
  return {second & 1 ? y : x, second & 1 ? x : y};
}

}  // namespace ruda
