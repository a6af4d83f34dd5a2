// The activations that products fuse.
#pragma once
#include "ruda/types.cuh"

namespace ruda {

template <class T> INLINE T identity(T x) { return x; }
template <class T> INLINE T relu(T x) { return x < 0 ? 0 : x; }
INLINE f32 silu(f32 x) { return __fdividef(x, 1 + expf(-x)); }

// Inlined for each of a thread's sums, these would take seconds to compile.
__noinline__ f64 silu(f64 x) { return x / (1 + exp(-x)); }
__noinline__ f64 gelu_gate(f64 x) { return normcdf(x); }

// The fit of `normal_cdf` in crates/ruda-cpu/src/math: a third the instructions of `normcdff`.
INLINE f32 gelu_gate(f32 x) {
  constexpr f32 kTail[] = {0.09974225f,  0.09960552f,   0.094547205f, 0.07667504f,  0.07264069f,
                           0.039798513f, -0.005358573f, 0.07794456f,  -0.07438733f, 0.018792134f};
  const f32 t = __fdividef(1.0f, fmaf(0.25f, fabsf(x), 1.0f));
  f32 tail = kTail[9];
#pragma unroll
  for (int i = 8; i >= 0; --i) tail = fmaf(tail, t, kTail[i]);
  tail *= t * exp2f(-0.72134752f * x * x);
  return x < 0 ? tail : 1 - tail;
}

template <class T> INLINE T gelu(T x) { return x * gelu_gate(x); }

}  // namespace ruda
