// A thread's share of a tile of scores, as the tensor cores leave it: of two rows 8 apart, two columns in each 8.
#pragma once
#include "rudnn/attention.cuh"

constexpr f32 kLog2E = 1.44269504f;

INLINE int row_half(int i) { return i / 2 % 2; }
// From the lane's first.
INLINE int column_of(int i) { return i / 4 * 8 + i % 2; }
INLINE int first_own_column() { return lane_index() % 4 * 2; }
INLINE int own_row(int half) { return lane_index() / 4 + 8 * half; }

INLINE f32 two_to(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Scores are compared with a shift. That is in powers of two, so that one instruction scales and subtracts, unless they
// are scaled first. Then it is in powers of e, so that the lowest float stays finite.
struct Exponent {
  static constexpr f32 kPerNat = SCALES_FIRST ? 1 : kLog2E;
  f32 factor;

  INLINE explicit Exponent(const Problem& p) : factor(SCALES_FIRST ? 1 : f32(p.scale) * kLog2E) {}
  INLINE static f32 raised(f32 x) { return two_to(SCALES_FIRST ? x * kLog2E : x); }
  INLINE f32 weight(f32 score, f32 shift) const { return raised(fmaf(score, factor, -shift)); }
};

// The columns that a thread's two rows see.
struct Sight {
  int first[2], last[2];
#ifdef MASK_TYPE
  const Raw<MASK_TYPE>* masks[2];
  i64 mask_step;
  int columns;
#endif

  INLINE void of_query(const Problem& p, const Sequence& sequence, int half, int head, int query) {
    first[half] = sequence.first_key(query), last[half] = sequence.last_key(query);
#ifdef MASK_TYPE
    masks[half] = p.mask.at<Raw<MASK_TYPE>>(sequence.batch, head, min(query, p.queries - 1));
    mask_step = p.mask.column_stride, columns = p.keys;
#endif
  }

  INLINE void of_key(const Problem& p, int batch, int half, int head, int key) {
    first[half] = key - p.high, last[half] = min(key - p.low, p.queries - 1);
#ifdef MASK_TYPE
    masks[half] = p.mask.at<Raw<MASK_TYPE>>(batch, head, 0) + min(key, p.keys - 1) * p.mask.column_stride;
    mask_step = p.mask.row_stride, columns = p.queries;
#endif
  }

  template <int N>
  INLINE void apply(const Problem& p, f32 (&scores)[N], int first_column) const {
    const int own = first_column + first_own_column();
    const f32 scale = p.scale;
#pragma unroll
    for (int i = 0; SCALES_FIRST && i < N; ++i) scores[i] *= scale;
#ifdef MASK_TYPE
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      using Pair = Vector<Raw<MASK_TYPE>, 2>;
      const auto at = [&](int j) { return masks[row_half(i)][min(own + column_of(i + j), columns - 1) * mask_step]; };
      const Pair pair = MASK_PAIRS
                            ? *reinterpret_cast<const Pair*>(masks[row_half(i)] + min(own + column_of(i), columns - 2))
                            : Pair{at(0), at(1)};
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        if (!is_same<MASK_TYPE, bool>) scores[i + j] += cast<f32>(pair.at[j]);
        else if (!cast<bool>(pair.at[j])) scores[i + j] = -kInfinity;
      }
    }
#endif
    if (__any_sync(kAllLanes,
                   first_column < max(first[0], first[1]) || first_column + 2 * N > min(last[0], last[1]) + 1)) {
      const int least[2] = {first[0] - own, first[1] - own}, most[2] = {last[0] - own, last[1] - own};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (column_of(i) < least[row_half(i)] || column_of(i) > most[row_half(i)]) scores[i] = -kInfinity;
      }
    }
  }
};

// The online softmax of a thread's two rows.
struct Softmax {
  // A shift may lag this far behind the greatest score, so that the sums seldom need scaling.
  static constexpr f32 kSlack = 5;
  Exponent exponent;
  f32 shifts[2] = {-kInfinity, -kInfinity}, totals[2] = {}, factors[2];
  bool has_moved;

  INLINE explicit Softmax(const Problem& p) : exponent(p) {}

  // Turns scores into weights. `catch_up` must come before they are used.
  template <int N>
  INLINE void absorb(f32 (&scores)[N]) {
    f32 greatest[4] = {scores[0], scores[1], scores[2], scores[3]}, bases[2];
#pragma unroll
    for (int i = 4; i < N; ++i) greatest[i % 4] = fmaxf(greatest[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 own = fmaxf(greatest[2 * half], greatest[2 * half + 1]);
      own = fmaxf(own, from_partner(own, 1));
      greatest[half] = fmaxf(own, from_partner(own, 2)) * exponent.factor;
    }
    const bool moves[2] = {greatest[0] > shifts[0] + kSlack, greatest[1] > shifts[1] + kSlack};
    has_moved = __any_sync(kAllLanes, moves[0] || moves[1]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors[half] = moves[half] ? Exponent::raised(shifts[half] - greatest[half]) : 1;
      if (moves[half]) shifts[half] = greatest[half];
      bases[half] = shifts[half] == -kInfinity ? 0 : shifts[half];
      totals[half] *= factors[half];
    }
#pragma unroll
    for (int i = 0; i < N; ++i) totals[row_half(i)] += scores[i] = exponent.weight(scores[i], bases[row_half(i)]);
  }

  template <int N>
  INLINE void catch_up(f32 (&sums)[N]) const {
    if (!has_moved) return;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] *= factors[row_half(i)];
  }

  // Returns what a row's sums are multiplied by, and stores its `lse` unless that is null.
  INLINE f32 finish(int half, f32* lse) const {
    f32 total = totals[half] + from_partner(totals[half], 1);
    total += from_partner(total, 2);
    if (lse && lane_index() % 4 == 0) *lse = shifts[half] * (1 / Exponent::kPerNat) + __logf(total);
    return total == 0 ? 0 : __fdividef(1, total);
  }
};

// As the left operand of the next product, 16 columns at a time.
template <int N>
INLINE void pack(u32 (&packed)[N / 2], const f32 (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) packed[i] = Words(cast_pair<T>(values[2 * i], values[2 * i + 1])).at[0];
}

// Stores one of a thread's rows, unless `row` is null. It is aligned, and `columns` is a multiple of 8.
template <class E, int N>
INLINE void store_row(E* row, int columns, const f32 (&sums)[N], int half, f32 factor) {
  const auto pair = [&](int eighth) {
    return cast_pair<E>(sums[4 * eighth + 2 * half] * factor, sums[4 * eighth + 2 * half + 1] * factor);
  };
  if constexpr (is_same<E, f32>) {
#pragma unroll
    for (int eighth = 0; eighth < N / 4; ++eighth) {
      if (row && 8 * eighth < columns)
        *reinterpret_cast<Vector<E, 2>*>(row + 8 * eighth + first_own_column()) = pair(eighth);
    }
  } else {
    // Four lanes transpose their pairs, so that each has eight columns in a row.
#pragma unroll
    for (int first = 0; first < N / 4; first += 4) {
      Vector<u32, 4> words;
#pragma unroll
      for (int i = 0; i < 4; ++i) words.at[i] = Words(pair(first + i)).at[0];
#pragma unroll
      for (int swap = 0; swap < 4; ++swap) {
        const int bit = 1 + swap / 2, lower = bit == 1 ? swap * 2 : swap % 2;
        const bool is_upper = lane_index() & bit;
        const u32 word = from_partner(is_upper ? words.at[lower] : words.at[lower + bit], bit);
        if (is_upper) words.at[lower] = word;
        else words.at[lower + bit] = word;
      }
      const int column = 8 * (first + lane_index() % 4);
      if (row && column < columns) *reinterpret_cast<Vector<u32, 4>*>(row + column) = words;
    }
  }
}
