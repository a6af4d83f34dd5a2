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

  // The thread's first element of the next stage.
  const T* first;
  i64 line_stride, step_stride;
  int lines;
  T fetched[kLoads];

  INLINE Operand(const T* corner, i64 line_stride, i64 step_stride, int lines)
      : first(corner + line_of(0) * line_stride + step_of(0) * step_stride),
        line_stride(line_stride),
        step_stride(step_stride),
        lines(lines) {}

  INLINE static int line_of(int i) { return AlongK ? (threadIdx.x + i * kThreads) / DEPTH : threadIdx.x % Lines; }
  INLINE static int step_of(int i) { return AlongK ? threadIdx.x % DEPTH : (threadIdx.x + i * kThreads) / Lines; }

  // The line of a thread's `i`th sum, given its place along the square.
  INLINE static int owned(int place, int i) { return (i / kRun * kSide + place) * kRun + i % kRun; }

  template <bool Gathered = false>
  INLINE void fetch(int steps_left, const Gather* gather = nullptr) {
    const i64 gap = AlongK ? kThreads / DEPTH * line_stride : kThreads / Lines * step_stride;
    const T* source = first;
#pragma unroll
    for (int i = 0; i < kLoads; ++i, source += gap) {
      bool inside = line_of(i) < lines && step_of(i) < steps_left;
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

// A warp is four threads down and eight across, so that it reads few distinct runs.
INLINE int down_of(int lane) { return threadIdx.x / 64 * 4 + lane / 8; }
INLINE int across_of(int lane) { return threadIdx.x / 32 % 2 * 8 + lane % 8; }

// A warp swaps its runs through `shared`, so that its lanes store neighbours and fill whole sectors.
INLINE void store_sums(const Problem& p, const Tile& tile, const Sum (&sums)[Left::kOwn][Right::kOwn], Sum* shared) {
  const int lane = threadIdx.x % 32;
  const auto swapped = [&](int owner, int next) -> Sum& { return shared[32 * next + (owner + 8 * next) % 32]; };
#pragma unroll
  for (int i = 0; i < Left::kOwn; ++i) {
#pragma unroll
    for (int j = 0; j < Right::kOwn; j += 4) {
#pragma unroll
      for (int next = 0; next < 4; ++next) swapped(lane, next) = sums[i][j + next];
      __syncwarp();
      const int column = tile.column + Right::owned(across_of(0), j) + lane;
#pragma unroll
      for (int first_owner = 0; first_owner < 32; first_owner += 8) {
        const int row = tile.row + Left::owned(down_of(first_owner), i);
        const Sum sum = swapped(first_owner + lane / 4, lane % 4);
        if (!kGrouped || row < tile.end_row) store(p, tile.batch, tile.part, row, column, sum);
      }
      __syncwarp();
    }
  }
}

__global__ __launch_bounds__(kThreads, 2) void gemm_general(const __grid_constant__ Problem p) {
  __shared__ Left::Stage a_stages[2];
  __shared__ Right::Stage b_stages[2];
  check_offsets(p);
  const Tile tile = Walk<TILE_ROWS, TILE_COLUMNS>(p).at(p, blockIdx.x);
  if (kGrouped && tile.end_row == 0) return;
  Left a(p.a.at<A>(tile.batch, tile.row, tile.first_step), p.a.row_stride, p.a.column_stride, tile.end_row - tile.row);
  Right b(p.b.at<B>(tile.batch, tile.first_step, tile.column), p.b.column_stride, p.b.row_stride,
          int(p.n) - tile.column);
  const int down = down_of(threadIdx.x % 32), across = across_of(threadIdx.x % 32);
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

  static_assert(sizeof(b_stages) >= 4 * kThreads * sizeof(Sum));
  __syncthreads();
  store_sums(p, tile, sums, reinterpret_cast<Sum*>(b_stages) + 4 * 32 * (threadIdx.x / 32));
}
