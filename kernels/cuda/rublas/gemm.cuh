// What the matrix multiplication kernels share: the problem, the order of tiles and the epilogue.
//
// Macros: A_TYPE, B_TYPE, SUM_TYPE and OUT_TYPE; C_TYPE if there is an addend; RESIDUAL; ACTIVATION (identity, relu,
// gelu or silu); CONJUGATE_A and CONJUGATE_B; A_ALONG_K and B_ALONG_K, which say that an operand's shorter stride is
// along k; OFFSET_TYPE if runs of the rows of a each meet their own b; WINDOW_RANK if a is the windows of images.
#pragma once
#include "rublas/windows.cuh"
#include "ruda/activations.cuh"
#include "ruda/fault.cuh"
using namespace ruda;

using A = A_TYPE;
using B = B_TYPE;
using Sum = SUM_TYPE;
using Out = OUT_TYPE;

// A step of the two batch axes.
struct Batch {
  u64 inner, outer;
};

// The layouts of `Matrix` and `Problem` are in crates/rublas/src/cuda/gemm/arguments.rs.
struct Matrix {
  u64 address;
  i64 row_stride, column_stride, inner_stride, outer_stride;

  template <class T>
  INLINE T* at(Batch batch, i64 row, i64 column) const {
    const i64 first = batch.inner * inner_stride + batch.outer * outer_stride;
    return reinterpret_cast<T*>(address) + first + row * row_stride + column * column_stride;
  }
};

struct Problem {
  alignas(16) Sum alpha;
  alignas(16) Sum beta;
  alignas(16) Matrix a;
  Matrix b, c, out;
  i64 m, n, k;
  u64 inner_batches, batches;
  // Part p sums the steps of k from p * part_depth, and writes them p * part_stride further on.
  i64 parts, part_depth, part_stride;
  // The bytes from an element of the result to that of the residual.
  i64 residual;
  // In a grouped product, the batch is that of b alone, and these are the rows at which each step starts.
  u64 offsets;
  i64 offset_stride;
  Reporter bad_offset;
  bool alpha_is_one, beta_is_one;
  Windows windows;

  template <class Index>
  INLINE Batch batch(Index index) const {
    return {index % Index(inner_batches), index / Index(inner_batches)};
  }
};

// The work of one block, for kernels whose sizes fit 31 bits.
struct Tile {
  Batch batch;
  int row, column;
  int part, first_step, depth;
  // The rows end here, or are not this tile's to store.
  int end_row;
};

template <int Rows, int Columns>
struct Tiling {
  // Tiles go down bands of this many, so that those in flight share their operands in the level 2 cache.
  static constexpr u32 kBand = 2048 / Rows;
  u32 down, across, count;

  INLINE explicit Tiling(const Problem& p)
      : down((u32(p.m) + Rows - 1) / Rows),
        across((u32(p.n) + Columns - 1) / Columns),
        count(down * across * u32(p.parts) * u32(p.batches)) {}

  INLINE Tile at(const Problem& p, u32 index) const {
    const u32 product = index / (down * across), place = index % (down * across);
    const u32 band = place / (kBand * across), in_band = place % (kBand * across);
    const u32 height = min(kBand, down - band * kBand);
    // Odd bands run backwards, and so start on the columns that are still cached.
    const u32 column = band % 2 ? across - 1 - in_band / height : in_band / height;
    const int part = product % u32(p.parts), first_step = part * int(p.part_depth);
    return {p.batch(product / u32(p.parts)), int(band * kBand + in_band % height) * Rows, int(column) * Columns,
            part, first_step, min(int(p.part_depth), int(p.k) - first_step), int(p.m)};
  }
};

#ifdef OFFSET_TYPE
constexpr bool kGrouped = true;

// Tiles group after group. They are asked for in order, and one beyond the last has no rows.
template <int Rows, int Columns>
struct Walk {
  Tiling<Rows, Columns> group_tiling;
  u32 count = ~0u, next_group = 0, first_tile = 0;
  int start = 0, end = 0;

  INLINE static i64 offset(const Problem& p, u32 group) {
    return reinterpret_cast<const OFFSET_TYPE*>(p.offsets)[group * p.offset_stride];
  }

  INLINE explicit Walk(const Problem& p) : group_tiling(p) { group_tiling.down = 0; }

  INLINE Tile at(const Problem& p, u32 index) {
    while (index >= first_tile + group_tiling.down * group_tiling.across) {
      if (next_group == p.batches) return {};
      first_tile += group_tiling.down * group_tiling.across;
      // Whatever the offsets are, the groups stay apart and within the rows.
      start = end, end = min(max(offset(p, ++next_group), i64(start)), p.m);
      group_tiling.down = (end - start + Rows - 1) / Rows;
    }
    Tile tile = group_tiling.at(p, index - first_tile);
    tile.batch = {next_group - 1, 0}, tile.row += start, tile.end_row = end;
    return tile;
  }
};

INLINE void check_offsets(const Problem& p) {
  await_previous_kernel();
  for (u32 group = threadIdx.x; blockIdx.x == 0 && group <= p.batches; group += blockDim.x) {
    const i64 offset = Walk<1, 1>::offset(p, group), before = group ? Walk<1, 1>::offset(p, group - 1) : 0;
    const i64 least = group == p.batches ? p.m : before, most = group ? p.m : 0;
    if (offset < least || offset > most) p.bad_offset.report(offset, p.m);
  }
}
#else
constexpr bool kGrouped = false;
template <int Rows, int Columns> using Walk = Tiling<Rows, Columns>;
INLINE void check_offsets(const Problem&) {}
#endif

#ifdef WINDOW_RANK
constexpr bool kWindowed = true;
#else
constexpr bool kWindowed = false;
#endif

// Finds the elements of a tile's stages of a, if that is windows.
struct Gather {
  const Windows& windows;
  const A* images;
  int first_line, first_step;

  INLINE Gather(const Problem& p, const Tile& tile)
      : windows(p.windows), images(p.a.at<A>(tile.batch, 0, 0)), first_line(tile.row), first_step(tile.first_step) {}

  // Leaves `inside` true only if the element is not padding.
  INLINE const A* at(int line, int step, bool& inside) const {
    line += first_line, step += first_step;
    return images + windows.offset(A_ALONG_K ? line : step, A_ALONG_K ? step : line, inside);
  }
};

// Integers wrap, as NumPy's do.
template <class T>
INLINE T add_product(T sum, T a, T b) {
  if constexpr (is_complex<T>) {
    return {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
  } else if constexpr (is_float<T>) {
    return fma(a, b, sum);
  } else {
    using Bits = Either<sizeof(T) == 4, u32, u64>;
    return Bits(sum) + Bits(a) * Bits(b);
  }
}

template <class T>
INLINE T add(T x, T y) {
  if constexpr (is_complex<T>) return {x.re + y.re, x.im + y.im};
  else if constexpr (is_float<T>) return x + y;
  else return add_product(x, y, T(1));
}

template <bool Conjugate, class T>
INLINE T conjugate_if(T x) {
  if constexpr (Conjugate && is_complex<T>) x.im = -x.im;
  return x;
}

template <class Index>
INLINE const Out* residual_at(const Problem& p, Batch batch, Index row, Index column) {
  const Out* result = p.out.at<Out>(batch, min(row, Index(p.m - 1)), min(column, Index(p.n - 1)));
  return reinterpret_cast<const Out*>(reinterpret_cast<const u8*>(result) + p.residual);
}

// The result's element, before its cast. An element past the edge reads the addends at the edge. A kernel may have
// fetched the residual's element already.
template <class Index>
INLINE Sum finish(const Problem& p, Batch batch, Index row, Index column, Sum sum, const Out* residual = nullptr) {
  // A complex one would turn an infinite part into NaN.
  if (!(is_complex<Sum> && p.alpha_is_one)) sum = add_product(Sum{}, p.alpha, sum);
#ifdef C_TYPE
  const Sum addend = cast<Sum>(load(p.c.at<C_TYPE>(batch, min(row, Index(p.m - 1)), min(column, Index(p.n - 1)))));
  sum = is_complex<Sum> && p.beta_is_one ? add(sum, addend) : add_product(sum, p.beta, addend);
#endif
  if constexpr (RESIDUAL) sum = add(sum, cast<Sum>(residual ? *residual : *residual_at(p, batch, row, column)));
  return ACTIVATION(sum);
}

template <class Index>
INLINE Out* result_at(const Problem& p, Batch batch, int part, Index row, Index column) {
  return p.out.at<Out>(batch, row, column) + part * p.part_stride;
}

// Finishes and stores one element, unless it is past the edge.
template <class Index>
INLINE void store(const Problem& p, Batch batch, int part, Index row, Index column, Sum sum) {
  if (row < Index(p.m) && column < Index(p.n)) {
    *result_at(p, batch, part, row, column) = cast<Out>(finish(p, batch, row, column, sum));
  }
}
