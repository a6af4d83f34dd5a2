// The elementwise functions of crates/rudnn/src/pointwise.rs, for `ruda/map.cu`.
#pragma once
#include "ruda/activations.cuh"

namespace ruda::pointwise {

using ruda::gelu;
using ruda::relu;
using ruda::silu;

template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

// Half of one more than a tanh is the sigmoid of twice its argument.
constexpr f64 kLinear = 1.5957691216057308, kCubic = 0.044715 * kLinear;

template <class T> INLINE T gelu_tanh(T x) { return x * sigmoid(x * (T(kLinear) + T(kCubic) * x * x)); }
template <class T> INLINE T swiglu(T gate, T up) { return silu(gate) * up; }
template <class T> INLINE T scaled_exp(T x, T shift, T factor) { return exp(x - shift) * factor; }
template <class T> INLINE T standardize(T x, T center, T factor) { return (x - center) * factor; }

template <class T> INLINE T relu_gradient(T gradient, T x) { return x <= 0 ? 0 : gradient; }

template <class T>
INLINE T gelu_gradient(T gradient, T x) {
  return gradient * (gelu_gate(x) + x * T(0.3989422804014327) * exp(T(-0.5) * x * x));
}

template <class T>
INLINE T gelu_tanh_gradient(T gradient, T x) {
  const T gate = sigmoid(x * (T(kLinear) + T(kCubic) * x * x));
  return gradient * (gate + x * gate * (1 - gate) * (T(kLinear) + T(3 * kCubic) * x * x));
}

template <class T>
INLINE T silu_gradient(T gradient, T x) {
  const T gate = sigmoid(x);
  return gradient * gate * (1 + x * (1 - gate));
}

template <class T> INLINE T swiglu_gradient(T gradient, T gate, T up) { return silu_gradient(gradient * up, gate); }

}  // namespace ruda::pointwise
