// What the attention kernels share: the problem, and which keys a query sees.
//
// Macros: TYPE; OUT_TYPE; DEPTH and VALUE_DEPTH, the head sizes rounded up to 32; SCALES_FIRST, which is needed unless
// the scale is positive and nothing is added; MASK_TYPE and MASK_PAIRS if there is a mask; INDEX_TYPE if it is paged.
#pragma once
#include "ruda/fault.cuh"
#include "ruda/nest.cuh"
#include "ruda/warp.cuh"
using namespace ruda;

using T = TYPE;
using Out = OUT_TYPE;
using Wide = Either<is_same<T, f64>, f64, f32>;

#define kInfinity __int_as_float(0x7f800000)

// The layouts of these three are in crates/rudnn/src/cuda/attention/arguments.rs. A cache has pages for batches.
struct Heads {
  u64 address;
  i64 batch_stride, head_stride, row_stride, column_stride;

  template <class E>
  INLINE E* at(i64 batch, i64 head, i64 row) const {
    return reinterpret_cast<E*>(address) + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

struct Pages {
  u64 table, lengths, offsets;
  i64 table_strides[2];
  Divisor size;
  int sequences, count, capacity;
};

struct Problem {
  Heads q, k, v, out, mask, lse;
  // Part p of the keys leaves its results and their `lse` this many rows further on.
  i64 part_stride;
  Pages pages;
  f64 scale;
  int batches, heads, group, queries, keys, depth, value_depth;
  // A query sees the keys from `low` to `high` places after it.
  int low, high;
  int parts;
};

// Some queries and the keys that they may see.
struct Sequence {
  int batch, first_query, queries, keys, low, high;

  INLINE explicit Sequence(const Problem& p, int batch)
      : batch(batch), first_query(0), queries(p.queries), keys(p.keys), low(p.low), high(p.high) {
#ifdef INDEX_TYPE
    first_query = start(p, batch);
    queries = max(start(p, batch + 1) - first_query, 0);
    keys = clamped(p.pages.lengths, batch, p.pages.capacity);
    low = -queries, high = keys - queries;
#endif
  }

#ifdef INDEX_TYPE
  // Whatever the tables hold, nothing strays. `check_pages` reports what is wrong with them.
  INLINE static int clamped(u64 array, i64 index, int most) {
    return min(max(i64(reinterpret_cast<const INDEX_TYPE*>(array)[index]), 0ll), i64(most));
  }

  INLINE static int start(const Problem& p, int sequence) {
    return p.pages.offsets ? clamped(p.pages.offsets, sequence, p.queries) : sequence;
  }

  // The last sequence whose `place` is not beyond `target`.
  template <class Place>
  INLINE static int find(const Problem& p, i64 target, Place place) {
    int first = 0;
    for (int step = 1 << (31 - __clz(p.pages.sequences)); step > 0; step /= 2) {
      if (first + step < p.pages.sequences && place(first + step) <= target) first += step;
    }
    return first;
  }

  INLINE T* key_row(const Problem& p, const Heads& heads, int head, u32 key) const {
    const i64 entry = batch * p.pages.table_strides[0] + p.pages.size.quotient(key) * p.pages.table_strides[1];
    return heads.at<T>(clamped(p.pages.table, entry, p.pages.count - 1), head, p.pages.size.remainder(key));
  }
#else
  INLINE T* key_row(const Problem&, const Heads& heads, int head, u32 key) const {
    return heads.at<T>(batch, head, key);
  }
#endif

  INLINE int first_key(int query) const { return max(query + low, 0); }
  INLINE int last_key(int query) const { return min(query + high, keys - 1); }
};

// Some steps of a fixed size.
struct Steps {
  int first, count;

  // Those that hold these places. There is at least one.
  template <int Size>
  INLINE static Steps over(int first_place, int last_place, int len) {
    const int first = min(first_place, len - 1) / Size;
    return {first, max(last_place / Size + 1 - first, 1)};
  }

  INLINE Steps part(int index, int parts) const {
    const int each = (count + parts - 1) / parts;
    return {first + index * each, max(min(each, count - index * each), 0)};
  }
};
