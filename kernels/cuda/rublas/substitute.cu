// Solves a small lower triangular system in place. A warp takes one column, and each lane every 32nd of its rows.
//
// Macros: TYPE; SIDE, the most rows; WARPS.
#include "ruda/warp.cuh"
using namespace ruda;

using T = TYPE;
constexpr int kOwn = SIDE / 32, kThreads = 32 * WARPS;

// `Stack` in crates/rublas/src/cuda/substitute.rs.
struct Stack {
  T* first;
  i64 batch_stride, row_stride, column_stride;

  INLINE T& at(i64 batch, i64 row, i64 column) const {
    return first[batch * batch_stride + row * row_stride + column * column_stride];
  }
};

template <class V>
INLINE V less_product(V sum, V a, V b) {
  if constexpr (is_complex<V>) {
    return {fma(a.im, b.im, fma(-a.re, b.re, sum.re)), fma(-a.im, b.re, fma(-a.re, b.im, sum.im))};
  } else {
    return fma(-a, b, sum);
  }
}

template <class V>
INLINE V product(V a, V b) {
  if constexpr (is_complex<V>) return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  else return a * b;
}

template <class V>
INLINE V inverse(V x) {
  if constexpr (is_complex<V>) {
    const auto length = hypot(x.re, x.im);
    return {x.re / length / length, -x.im / length / length};
  } else {
    return 1 / x;
  }
}

__global__ __launch_bounds__(kThreads) void substitute(Stack a, Stack x, int rows, i64 columns, u32 blocks_across,
                                                       bool unit_diagonal) {
  extern __shared__ __align__(16) u8 memory[];
  auto& by_column = *reinterpret_cast<T(*)[SIDE][SIDE + 1]>(memory);
  const i64 batch = blockIdx.x / blocks_across, column = i64(blockIdx.x % blocks_across) * WARPS + warp_index();
  const bool is_row_major = abs(a.column_stride) <= abs(a.row_stride);
  await_previous_kernel();
  T values[kOwn], inverses[kOwn];
#pragma unroll
  for (int own = 0; own < kOwn; ++own) {
    const int row = 32 * own + lane_index();
    values[own] = row < rows && column < columns ? x.at(batch, row, column) : T{};
    inverses[own] = row < rows && !unit_diagonal ? a.at(batch, row, row) : cast<T>(1.0f);
  }
#pragma unroll 16
  for (int element = threadIdx.x; element < SIDE * SIDE; element += kThreads) {
    const int i = is_row_major ? element / SIDE : element % SIDE, j = is_row_major ? element % SIDE : element / SIDE;
    by_column[j][i] = j < i && i < rows ? a.at(batch, i, j) : T{};
  }
#pragma unroll
  for (T& value : inverses) value = inverse(value);
  __syncthreads();
  if (column >= columns) return;

#pragma unroll
  for (int own = 0; own < kOwn; ++own) {
    if (32 * own >= rows) break;
#pragma unroll 8
    for (int lane = 0; lane < 32; ++lane) {
      const T solved = from_lane(unit_diagonal ? values[own] : product(values[own], inverses[own]), lane);
#pragma unroll
      for (int below = own; below < kOwn; ++below) {
        const T rest = less_product(values[below], by_column[32 * own + lane][32 * below + lane_index()], solved);
        if (below > own || lane_index() > lane) values[below] = rest;
      }
      if (lane_index() == lane) values[own] = solved;
    }
    if (32 * own + lane_index() < rows) x.at(batch, 32 * own + lane_index(), column) = values[own];
  }
}
