// Functions of whole rows. SHARERS threads take a row, and each keeps HELD vectors; with none, every pass reads it.
//
// Macros: FUNCTION; TYPE and OUT_TYPE; WEIGHT_TYPE and BIAS_TYPE if there are such; WIDTH, the elements in a vector;
// THREADS; ACROSS, if a row's elements are a stride apart; SPREAD, if neighbours share a weight.
#include "ruda/warp.cuh"
using namespace ruda;

using T = TYPE;
using Wide = Either<is_same<T, f64>, f64, f32>;
constexpr int kRows = THREADS / SHARERS;
// From one of a row's threads to the next. Neighbouring threads take neighbours in memory.
constexpr int kGap = ACROSS ? kRows : 1;

INLINE int sharer() { return threadIdx.x / kGap % SHARERS; }
INLINE int row_in_block() { return ACROSS ? threadIdx.x % kRows : threadIdx.x / SHARERS; }

#define kInfinity Wide(__int_as_float(0x7f800000))

// `Arguments` in crates/rudnn/src/cuda/rows.rs.
struct Problem {
  const T *x, *gradient;
  const void *weight, *bias;
  OUT_TYPE* out;
  Wide* extra;
  i64 rows, len, stride, sets, spread;
  f64 eps;
};

struct Element {
  Wide x, gradient, weight, bias;
};

INLINE Wide decay(Wide x) {
  if constexpr (is_half<OUT_TYPE>) return __expf(x);
  else return exp(x);
}

template <class E>
INLINE Vector<E, WIDTH> read(const E* source) {
  return *reinterpret_cast<const Vector<E, WIDTH>*>(source);
}

template <bool HasGradient>
struct Row {
  using Index = Either<HELD == 0, i64, int>;
  const Problem& p;
  i64 index, start, set;
  Index len;
  // The vectors that a thread has at a time. Narrow ones that it cannot keep come in batches, to hide the latency.
  static constexpr int kVectors = HELD ? HELD : sizeof(T) * WIDTH <= 4 ? 8 : 1;
  Vector<T, WIDTH> xs[kVectors], gradients[kVectors];

  INLINE explicit Row(const Problem& p)
      : p(p),
        index(i64(blockIdx.x) * kRows + row_in_block()),
        start(ACROSS ? index / p.stride * p.stride * p.len + index % p.stride : index * p.len),
        set(SPREAD ? index % p.sets * (p.len / p.spread) : 0),
        len(index < p.rows ? p.len : 0) {
    await_previous_kernel();
    if (HELD) each_vector([&](int turn, Index column) { fetch(turn, column); });
  }

  INLINE i64 offset(Index column) const { return start + (ACROSS ? column * p.stride : column); }

  INLINE void fetch(int turn, Index column) {
    xs[turn] = read(p.x + offset(column));
    if (HasGradient) gradients[turn] = read(p.gradient + offset(column));
  }

  template <class E>
  INLINE Wide parameter(const void* values, Index column, int i) const {
    const E* first = static_cast<const E*>(values);
    if constexpr (!SPREAD) return cast<Wide>(read(first + column).at[i]);
    else return cast<Wide>(first[set + column / Index(p.spread)]);
  }

  template <class Visit>
  INLINE void each_vector(Visit visit) {
    constexpr int kStep = SHARERS * WIDTH;
    Index first = sharer() * WIDTH;
#pragma unroll
    for (int turn = 0; turn < HELD; ++turn) {
      if (first + turn * kStep < len) visit(turn, first + turn * kStep);
    }
    for (; HELD == 0 && kVectors > 1 && first + (kVectors - 1) * kStep < len; first += kVectors * kStep) {
#pragma unroll
      for (int turn = 0; turn < kVectors; ++turn) fetch(turn, first + turn * kStep);
#pragma unroll
      for (int turn = 0; turn < kVectors; ++turn) visit(turn, first + turn * kStep);
    }
#pragma unroll 4
    for (; HELD == 0 && first < len; first += kStep) fetch(0, first), visit(0, first);
  }

  // What a function does not use of these is never loaded.
  INLINE Element element(int turn, Index column, int i) const {
    Element element = {cast<Wide>(xs[turn].at[i]), HasGradient ? cast<Wide>(gradients[turn].at[i]) : 0, 1, -0.0f};
#ifdef WEIGHT_TYPE
    element.weight = parameter<WEIGHT_TYPE>(p.weight, column, i);
#endif
#ifdef BIAS_TYPE
    element.bias = parameter<BIAS_TYPE>(p.bias, column, i);
#endif
    return element;
  }

  template <class Join, class Term>
  INLINE Wide fold(Wide identity, Join join, Term term) {
    Wide total = identity;
    each_vector([&](int turn, Index column) {
      Wide own = term(element(turn, column, 0));
#pragma unroll
      for (int i = 1; i < WIDTH; ++i) own = join(own, term(element(turn, column, i)));
      total = join(total, own);
    });
#pragma unroll
    for (int bit = kGap; bit < kGap * SHARERS && bit < 32; bit *= 2) total = join(total, from_partner(total, bit));
    // Each use of this template has its own totals, so one barrier is enough.
    if constexpr (ACROSS && SHARERS > 1) {
      constexpr int kStep = kRows < 32 ? 32 : kRows;
      __shared__ Wide totals[THREADS];
      totals[threadIdx.x] = total;
      __syncthreads();
      total = totals[row_in_block()];
#pragma unroll 8
      for (int other = kStep; other < THREADS; other += kStep) total = join(total, totals[other + row_in_block()]);
    } else if constexpr (SHARERS > 32) {
      __shared__ Wide totals[THREADS / 32];
      if (lane_index() == 0) totals[warp_index()] = total;
      __syncthreads();
      total = totals[row_in_block() * (SHARERS / 32) + lane_index() % (SHARERS / 32)];
#pragma unroll
      for (int bit = 1; bit < SHARERS / 32; bit *= 2) total = join(total, from_partner(total, bit));
    }
    return total;
  }

  template <class Term>
  INLINE Wide sum(Term term) {
    return fold(0, [](Wide a, Wide b) { return a + b; }, term);
  }

  template <class Term>
  INLINE Wide mean(Term term) {
    return sum(term) / Wide(p.len);
  }

  template <class E, class Value>
  INLINE void write(E* target, Value value) {
    if (!target) return;
    each_vector([&](int turn, Index column) {
      Vector<E, WIDTH> results;
#pragma unroll
      for (int i = 0; i < WIDTH; ++i) results.at[i] = cast<E>(value(element(turn, column, i)));
      *reinterpret_cast<Vector<E, WIDTH>*>(target + offset(column)) = results;
    });
  }
};

enum Softmax { kPlain, kLogarithm, kOrZeros };

template <Softmax Kind>
INLINE void softmax(const Problem& p) {
  Row<false> row(p);
  Wide shift = row.fold(-kInfinity, [](Wide a, Wide b) { return max(a, b); }, [](Element e) { return e.x; });
  if (Kind == kOrZeros && shift == -kInfinity) shift = 0;
  const Wide total = row.sum([&](Element e) { return decay(e.x - shift); });
  const Wide factor = total == 0 ? 0 : 1 / total, logarithm = Kind == kPlain ? 0 : log(total);
  if (p.extra && row.len > 0 && sharer() == 0) p.extra[row.index] = shift, p.extra[p.rows + row.index] = logarithm;
  row.write(p.out,
            [&](Element e) { return Kind == kLogarithm ? e.x - shift - logarithm : decay(e.x - shift) * factor; });
}

// `x` is the function's result.
template <bool OfLogarithm>
INLINE void softmax_gradient(const Problem& p) {
  Row<true> row(p);
  const Wide total = row.sum([](Element e) { return OfLogarithm ? e.gradient : e.gradient * e.x; });
  row.write(p.out,
            [&](Element e) { return OfLogarithm ? e.gradient - decay(e.x) * total : e.x * (e.gradient - total); });
}

template <bool Centers, bool IsGradient>
INLINE void norm(const Problem& p) {
  Row<IsGradient> row(p);
  const Wide center = Centers ? row.mean([](Element e) { return e.x; }) : 0;
  const Wide factor = rsqrt(row.mean([&](Element e) { return (e.x - center) * (e.x - center); }) + Wide(p.eps));
  const auto normal = [&](Element e) { return (e.x - center) * factor; };
  if constexpr (IsGradient) {
    const Wide level = Centers ? row.mean([](Element e) { return e.gradient * e.weight; }) : 0;
    const Wide slope = row.mean([&](Element e) { return e.gradient * e.weight * normal(e); });
    row.write(p.extra, [&](Element e) { return e.gradient * normal(e); });
    row.write(p.out, [&](Element e) { return (e.gradient * e.weight - level - normal(e) * slope) * factor; });
  } else {
    row.write(p.out, [&](Element e) { return normal(e) * e.weight + e.bias; });
  }
}

__global__ __launch_bounds__(THREADS) void rows(const __grid_constant__ Problem p) { FUNCTION(p); }
