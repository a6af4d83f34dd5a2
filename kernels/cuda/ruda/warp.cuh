// Exchanges within a warp and within a block.
#pragma once
#include "ruda/types.cuh"

namespace ruda {

constexpr u32 kAllLanes = ~0u;

INLINE int lane_index() { return threadIdx.x % 32; }
INLINE int warp_index() { return threadIdx.x / 32; }

// A value of any type as 32-bit words.
template <class T>
struct Words {
  static constexpr int kCount = (sizeof(T) + 3) / 4;
  u32 at[kCount] = {};

  Words() = default;
  INLINE Words(T value) { memcpy(at, &value, sizeof(T)); }

  INLINE T value() const {
    T value;
    memcpy(&value, at, sizeof(T));
    return value;
  }
};

template <class T, class Move>
INLINE T move_words(T value, Move move) {
  Words<T> words(value);
#pragma unroll
  for (u32& word : words.at) word = move(word);
  return words.value();
}

template <class T>
INLINE T from_lane(T value, int lane) {
  return move_words(value, [&](u32 word) { return __shfl_sync(kAllLanes, word, lane); });
}

// From `distance` lanes down; the lowest lanes keep their own.
template <class T>
INLINE T from_below(T value, int distance) {
  return move_words(value, [&](u32 word) { return __shfl_up_sync(kAllLanes, word, distance); });
}

// From the lane whose index differs in these bits.
template <class T>
INLINE T from_partner(T value, int bits) {
  return move_words(value, [&](u32 word) { return __shfl_xor_sync(kAllLanes, word, bits); });
}

// The sum of the values of the threads before this one. Two calls need a barrier between them.
template <int Threads, class T>
INLINE T sum_before(T value) {
  // Else the compiler's wide loads take in a neighbour too, which racecheck reports.
  alignas(16) __shared__ T totals[Threads / 32];
  T sum = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T lower = from_below(sum, distance);
    if (lane_index() >= distance) sum += lower;
  }
  if (lane_index() == 31) totals[warp_index()] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < Threads / 32 - 1; ++warp) {
    if (warp < warp_index()) sum += totals[warp];
  }
  return sum - value;
}

}  // namespace ruda
