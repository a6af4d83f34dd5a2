// The function that `map.cu` and `permute.cu` apply: FUNCTION, which HEADER declares. It may use `p.constants`.
#pragma once
#include "ruda/nest.cuh"
#include HEADER
using namespace ruda;

struct Constants {
  Vector<u64, 2> bits[3];

  template <class T>
  INLINE T get(int index) const {
    return *reinterpret_cast<const T*>(bits + index);
  }
};

template <class T>
INLINE T literal(u64 low, u64 high) {
  const u64 words[] = {low, high};
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

template <class T>
INLINE T unchanged(T x) {
  return x;
}
