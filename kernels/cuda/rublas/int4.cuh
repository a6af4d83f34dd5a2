// What the INT4 kernels share. crates/rublas/src/int4/layout.rs describes the weights.
//
// The weights are the left operand of each instruction, so a tile is 16 features by a few tokens.
// Macros: X_TYPE, as the kernel reads it; OUT_TYPE; BIAS_TYPE if there is a bias; PIECE, the steps that share a scale.
#pragma once
#include "ruda/warp.cuh"
using namespace ruda;

using X = X_TYPE;
using Out = OUT_TYPE;
constexpr int kSlabDepth = 128, kPieces = kSlabDepth / PIECE;

// 16 features over 128 steps of k.
struct alignas(16) Slab {
  // For each 64 steps, a lane's word for each 16.
  Vector<u32, 4> codes[2][32];
  // For each piece, a lane's two features. Each is a float32 scale, with the zero point in its last four bits.
  Vector<u32, 2> parameters[kPieces][8];
};

// `Arguments` in crates/rublas/src/cuda/int4.rs.
struct Problem {
  const Slab* slabs;
  const X* x;
  const void* bias;
  Out* out;
  // With more than one part, each leaves its sums here.
  f32* partial;
  i64 x_pitch, bias_stride;
  int tokens, features, depth, slabs_deep, parts, slabs_in_part;

  // A tile past the last reads the last, and stores nothing.
  INLINE const Slab* tile(int index) const { return slabs + i64(min(index, (features - 1) / 16)) * slabs_deep; }

  INLINE f32 biased(int feature, f32 sum) const {
#ifdef BIAS_TYPE
    return sum + cast<f32>(load(static_cast<const BIAS_TYPE*>(bias) + min(feature, features - 1) * bias_stride));
#else
    return sum;
#endif
  }

  // Stores an even feature and the next.
  INLINE void store(int part, int token, int feature, f32 first, f32 second) const {
    if (token >= tokens || feature >= features) return;
    const auto put = [&](auto* target, auto pair) {
      if ((features | u64(target) / sizeof(*target)) % 2 == 0) {
        *reinterpret_cast<decltype(pair)*>(target) = pair;
      } else {
        target[0] = pair.at[0];
        if (feature + 1 < features) target[1] = pair.at[1];
      }
    };
    const i64 at = (i64(part) * tokens + token) * features + feature;
    if (parts > 1) put(partial + at, Vector<f32, 2>{first, second});
    else put(out + at, cast_pair<Out>(biased(feature, first), biased(feature + 1, second)));
  }
};

INLINE f32 scale_of(u32 parameter) { return __uint_as_float(parameter & ~15u); }

// Two halves in a word: `a * b + c`.
template <class Half>
INLINE u32 multiply_add(u32 a, u32 b, u32 c) {
  if constexpr (is_same<Half, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// A lane's share of 16 features and 16 steps, less the zero points. A code is ORed into the last bits of a power of
// two that has no fraction bits, and that power is subtracted again, so this is exact.
template <class Half>
INLINE void unpack(u32 (&halves)[4], u32 codes, Vector<u32, 2> parameters) {
  constexpr u32 kPower = is_same<Half, f16> ? 0x64006400 : 0x43004300, kSigns = 0x80008000;
  constexpr u32 kOnes = is_same<Half, f16> ? 0x3c003c00 : 0x3f803f80;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    u32 raised;
    asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(raised) : "r"(codes >> 4 * i), "r"(kPower));
    halves[i] = multiply_add<Half>(raised, kOnes, (parameters.at[i % 2] & 15) * 0x10001 + (kPower | kSigns));
  }
}
