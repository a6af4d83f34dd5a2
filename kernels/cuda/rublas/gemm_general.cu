// Tiles on the ordinary cores, for any dtypes and strides. Operands are cast as they are staged.
// Macros: TILE_ROWS and TILE_COLUMNS (16, 64 or 128), DEPTH.
#include "rublas/gemm.cuh"

// Threads form a square, and each sums runs of up to four rows and four columns, kSide runs apart.
constexpr int kSide = 16, kThreads = kSide * kSide;

template <class T, int Lines, bool AlongK, bool Conjugate>
struct Operand {
  static constexpr int kOwn = Lines / kSide, kRun = kOwn < 4 ? kOwn : 4;
  static constexpr int kLoads = Lines * DEPTH / kThreads;
  using Run = Vector<Sum, kRun>;
  struct alignas(16) Stage {
    Sum at[DEPTH][Lines + 4];
  };

  const T* first;
  i64 line_stride, step_stride;
  int lines;
  T fetched[kLoads];

  INLINE static int line_of(int i) { return AlongK ? (threadIdx.x + i * kThreads) / DEPTH : threadIdx.x % Lines; }
  INLINE static int step_of(int i) { return AlongK ? threadIdx.x % DEPTH : (threadIdx.x + i * kThreads) / Lines; }

  // The line of a thread's `i`th sum, given its place along the square.
  INLINE static int owned(int place, int i) { return (i / kRun * kSide + place) * kRun + i % kRun; }

  template <bool Gathered = false>
  INLINE void fetch(int steps_left, const Gather* gather = nullptr) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      bool inside = line_of(i) < lines && step_of(i) < steps_left;
      const T* source = first + line_of(i) * line_stride + step_of(i) * step_stride;
      if constexpr (Gathered) source = gather->at(line_of(i), step_of(i), inside);
      fetched[i] = inside ? load(source) : T{};
    }
    first += DEPTH * step_stride;
  }

  INLINE void stage(Stage& stage) const {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) stage.at[step_of(i)][line_of(i)] = conjugate_if<Conjugate>(cast<Sum>(fetched[i]));
  }

  INLINE static void read(Sum (&values)[kOwn], const Stage& stage, int step, int place) {
#pragma unroll
    for (int i = 0; i < kOwn; i += kRun) {
      const Run run = reinterpret_cast<const Run&>(stage.at[step][owned(place, i)]);
#pragma unroll
      for (int j = 0; j < kRun; ++j) values[i + j] = run.at[j];
    }
  }
};

using Left = Operand<A, TILE_ROWS, A_ALONG_K, CONJUGATE_A>;
using Right = Operand<B, TILE_COLUMNS, B_ALONG_K, CONJUGATE_B>;

__global__ __launch_bounds__(kThreads, 2) void gemm_general(const __grid_constant__ Problem p) {
  __shared__ Left::Stage a_stages[2];
  __shared__ Right::Stage b_stages[2];
  check_offsets(p);
  const Tile tile = Walk<TILE_ROWS, TILE_COLUMNS>(p).at(p, blockIdx.x);
  if (kGrouped && tile.end_row == 0) return;
  Left a = {p.a.at<A>(tile.batch, tile.row, tile.first_step), p.a.row_stride, p.a.column_stride,
            tile.end_row - tile.row};
  Right b = {p.b.at<B>(tile.batch, tile.first_step, tile.column), p.b.column_stride, p.b.row_stride,
             int(p.n) - tile.column};
  // A warp is four threads down and eight across, so that it reads few distinct runs.
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int down = warp / 2 * 4 + lane / 8, across = warp % 2 * 8 + lane % 8;
  await_previous_kernel();

  Sum sums[Left::kOwn][Right::kOwn] = {};
  Gather gather(p, tile);
  a.fetch<kWindowed>(tile.depth, &gather);
  b.fetch(tile.depth);
  for (int left = tile.depth, stage = 0; left > 0; left -= DEPTH, stage ^= 1) {
    a.stage(a_stages[stage]);
    b.stage(b_stages[stage]);
    __syncthreads();
    gather.first_step += DEPTH;
    a.fetch<kWindowed>(left - DEPTH, &gather);
    b.fetch(left - DEPTH);
#pragma unroll
    for (int step = 0; step < DEPTH; ++step) {
      Sum rows[Left::kOwn], columns[Right::kOwn];
      Left::read(rows, a_stages[stage], step, down);
      Right::read(columns, b_stages[stage], step, across);
#pragma unroll
      for (int i = 0; i < Left::kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < Right::kOwn; ++j) sums[i][j] = add_product(sums[i][j], rows[i], columns[j]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < Left::kOwn; ++i) {
#pragma unroll
    for (int j = 0; j < Right::kOwn; ++j) {
      const int row = tile.row + Left::owned(down, i), column = tile.column + Right::owned(across, j);
      if (!kGrouped || row < tile.end_row) store(p, tile.batch, tile.part, row, column, sums[i][j]);
    }
  }
}
