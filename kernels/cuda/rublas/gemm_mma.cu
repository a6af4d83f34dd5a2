// Tiles on the tensor cores through mma.sync, fed by a ring of asynchronous copies.
//
// Half types, int8 and TF32 use their own instructions. float64, float32 and the complex types use the float64 one,
// which on the data centre chips is faster than float32 on the ordinary cores.
//
// Macros: TILE_ROWS, TILE_COLUMNS, WARP_ROWS and WARP_COLUMNS (multiples of 16), DEPTH, STAGES, RESIDENTS, TF32,
// WIDE_F64, A_COPY_BYTES and B_COPY_BYTES (what the operand's rows start and end on), NARROW_BATCH, STORE_PAIRS.
#include "rublas/gemm.cuh"
#include "ruda/ampere.cuh"

constexpr int kWarpsAcross = TILE_COLUMNS / WARP_COLUMNS;
constexpr int kThreads = 32 * kWarpsAcross * (TILE_ROWS / WARP_ROWS);
// Elements of one or two bytes come in words, by ldmatrix; wider ones come one by one.
constexpr bool kInWords = sizeof(A) <= 2;
constexpr int kSliceDepth = kInWords ? 32 / sizeof(A) : 8, kSlices = DEPTH / kSliceDepth;

// Two slices of wider elements do not fit the registers.
constexpr bool kReadsAhead = sizeof(A) <= 4;

using Value = Either<kInWords, u32, A>;

// A thread's share of 16 lines and one slice of k, in the order that the instruction takes it.
struct Fragment {
  Value at[4];
};

// One operand, whose lines are the rows of a or the columns of b. A stage keeps the order of global memory.
template <int Lines, bool AlongK, int CopyBytes, bool IsLeft>
struct Operand {
  static constexpr int kRows = AlongK ? Lines : DEPTH, kRowBytes = (AlongK ? DEPTH : Lines) * sizeof(A);
  // Rows that a warp reads together must spread over the banks: by a swizzle for ldmatrix, else by padding.
  static constexpr int kPadding = kInWords ? 0 : sizeof(A) == 8 || (sizeof(A) == 4 && AlongK) ? 32 : 16;
  static constexpr int kPitch = kRowBytes + kPadding;
  static constexpr int kBytes = kRows * kPitch;
  // ldmatrix transposes pairs of bytes, which leaves the even lines in one half and the odd ones in the other.
  static constexpr bool kInterleaved = sizeof(A) == 1 && !AlongK;

  static constexpr int kCopiesInRow = kRowBytes / CopyBytes;
  static constexpr int kThreadsInRow = kCopiesInRow < kThreads ? kCopiesInRow : kThreads;
  static constexpr int kRowsInPass = kThreads / kThreadsInRow, kPasses = (kRows + kRowsInPass - 1) / kRowsInPass;
  // Narrow copies pass through registers. A batch of passes has no branch, so that its loads wait together.
  static constexpr int kBatch = CopyBytes >= 4 ? 1 : kPasses < NARROW_BATCH ? kPasses : NARROW_BATCH;
  static_assert(kPasses % kBatch == 0);

  // The thread's next copy, and how far the operand reaches from its first of this stage.
  const u8* source;
  i64 pass_bytes;
  int rows_left, bytes_left;

  // Where a stage keeps the byte at `own + common`. Only `own` differs between lanes, and the two share no bit.
  INLINE static u32 swizzled(u32 own, u32 common) {
    if constexpr (!kInWords) return own + common;
    constexpr u32 kSpan = kRowBytes < 128 ? kRowBytes : 128, kPeriod = kRowBytes < 128 ? 128 : kRowBytes;
    const auto twist = [](u32 byte) { return byte / kPeriod * 16 % kSpan; };
    return (own ^ twist(own) ^ twist(common) ^ common % kSpan) + common / kSpan * kSpan;
  }

  INLINE static int own_row() { return threadIdx.x / kThreadsInRow; }
  INLINE static int own_byte() { return threadIdx.x % kThreadsInRow * CopyBytes; }

  INLINE Operand(const A* first, i64 line_stride, i64 step_stride, int lines, int depth)
      : rows_left((AlongK ? lines : depth) - own_row()),
        bytes_left((AlongK ? depth : min(lines, Lines)) * int(sizeof(A)) - own_byte()) {
    const i64 pitch = (AlongK ? line_stride : step_stride) * i64(sizeof(A));
    source = reinterpret_cast<const u8*>(first) + own_row() * pitch + own_byte();
    pass_bytes = kRowsInPass * pitch;
  }

  INLINE void copy_pass(u8* stage, int row, const Gather& gather) {
#pragma unroll
    for (int byte = 0; byte < kRowBytes; byte += kThreadsInRow * CopyBytes) {
      const u32 target = shared_address(stage) + swizzled(own_row() * kPitch + own_byte(), row * kPitch + byte);
      bool inside = row < rows_left && byte < bytes_left;
      const void* from = source + byte;
      if constexpr (kWindowed && IsLeft) {
        const int down = own_row() + row, along = (own_byte() + byte) / sizeof(A);
        from = gather.at(AlongK ? down : along, AlongK ? along : down, inside);
      }
      if (kRows >= kRowsInPass || own_row() < kRows) copy_async<CopyBytes>(target, from, inside);
    }
    source += pass_bytes;
    // The compiler would else multiply out each address of a batch, and hold up its loads.
    if constexpr (kBatch > 1) asm("" : "+l"(source));
  }

  // Starts share `share` of `Shares` of a stage's copies, which are called for in order. Past an edge are zeros.
  template <int Shares>
  INLINE void copy(u8* stage, int share, const Gather& gather) {
    constexpr int kShare = (kPasses / kBatch + Shares - 1) / Shares;
#pragma unroll(CopyBytes < 4 ? 1 : kShare)
    for (int i = 0; i < kShare; ++i) {
      const int row = (share * kShare + i) * kBatch * kRowsInPass;
      if (row >= kRows) continue;
#pragma unroll
      for (int pass = 0; pass < kBatch; ++pass) copy_pass(stage, row + pass * kRowsInPass, gather);
    }
  }

  INLINE void advance() {
    if constexpr (AlongK) {
      source += kRowBytes - kPasses * pass_bytes;
      bytes_left -= kRowBytes;
    } else {
      if (kRows < kRowsInPass) source -= pass_bytes - pass_bytes / kRowsInPass * kRows;
      rows_left -= DEPTH;
    }
  }

  // Which half of the lines, and of the slice, value `i` of a fragment is from.
  INLINE static int line_half(int i) { return IsLeft ? i % 2 : i / 2; }
  INLINE static int step_half(int i) { return IsLeft ? i / 2 : i % 2; }

  // The line of 16 that the instruction calls `index` of half `half`.
  INLINE static int line_at(int half, int index) { return kInterleaved ? 2 * index + half : 8 * half + index; }

  INLINE static int offset(int line, int step) {
    return AlongK ? line * kPitch + step * int(sizeof(A)) : step * kPitch + line * int(sizeof(A));
  }

  template <class V>
  INLINE static void read(V (&values)[4], const u8* stage, int line, int step) {
    const int lane = threadIdx.x % 32, matrix = lane / 8, row = lane % 8;
    const auto address = [&](int own_line, int own_step) {
      return shared_address(stage) + swizzled(offset(own_line, own_step), offset(line, step));
    };
    if constexpr (kInterleaved) {
      // Two matrices give a thread four steps. The upper lanes take theirs in the other order, to spread the banks.
      V words[4];
      load_matrices<true>(words, address(0, matrix / 2 * 16 + row / 2 * 4 + (matrix % 2 ^ row / 4) * 2 + row % 2));
      const u32 evens = lane % 4 < 2 ? 0x6420 : 0x2064;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values[i] = __byte_perm(words[2 * step_half(i)], words[2 * step_half(i) + 1], evens + 0x1111 * line_half(i));
      }
    } else if constexpr (kInWords) {
      load_matrices<!AlongK>(values, address(8 * line_half(matrix) + (AlongK ? row : 0),
                                             kSliceDepth / 2 * step_half(matrix) + (AlongK ? 0 : row)));
    } else if constexpr (sizeof(V) == 8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int byte = offset(line + 8 * line_half(i) + lane / 4, step + 4 * step_half(i) + lane % 4);
        values[i] = *reinterpret_cast<const V*>(stage + byte);
      }
    } else {
      // Any order of k will do if both operands use it, so a thread takes two steps that are neighbours.
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u8* pair = stage + offset(line + 8 * line_half(i) + lane / 4, step + lane % 4 * 2);
        if constexpr (AlongK) values[i] = Vector<V, 2>(*reinterpret_cast<const Vector<V, 2>*>(pair)).at[step_half(i)];
        else values[i] = *reinterpret_cast<const V*>(pair + step_half(i) * kPitch);
      }
    }
  }
};

using Left = Operand<TILE_ROWS, A_ALONG_K, A_COPY_BYTES, true>;
using Right = Operand<TILE_COLUMNS, B_ALONG_K, B_COPY_BYTES, false>;
constexpr int kStageBytes = Left::kBytes + Right::kBytes;

// A thread's share of the sums of 16 rows and 8 columns.
template <class Partial>
struct SumsOf {
  Partial parts[is_complex<A> ? 2 : 1][4];

  template <class V>
  INLINE void add_product(const V (&a)[4], V b0, V b1) {
    if constexpr (is_same<V, u32>) {
      mma<A>(parts[0], a, b0, b1);
    } else if constexpr (is_complex<V>) {
      b0 = conjugate_if<CONJUGATE_B>(b0), b1 = conjugate_if<CONJUGATE_B>(b1);
      const auto im = [&](int i) { return conjugate_if<CONJUGATE_A>(a[i]).im; };
      const f64 real[4] = {a[0].re, a[1].re, a[2].re, a[3].re}, imaginary[4] = {im(0), im(1), im(2), im(3)};
      mma_f64<WIDE_F64>(parts[0], real, b0.re, b1.re);
      mma_f64<WIDE_F64>(parts[1], real, b0.im, b1.im);
      mma_f64<WIDE_F64>(parts[0], imaginary, -f64(b0.im), -f64(b1.im));
      mma_f64<WIDE_F64>(parts[1], imaginary, b0.re, b1.re);
    } else if constexpr (TF32 && is_same<V, f32>) {
      mma<V>(parts[0], {round_to_tf32(a[0]), round_to_tf32(a[1]), round_to_tf32(a[2]), round_to_tf32(a[3])},
             round_to_tf32(b0), round_to_tf32(b1));
    } else {
      const f64 wide[4] = {a[0], a[1], a[2], a[3]};
      mma_f64<WIDE_F64>(parts[0], wide, b0, b1);
    }
  }

  template <class S = Sum>
  INLINE S at(int i) const {
    if constexpr (is_complex<S>) return cast<S>(c128{f64(parts[0][i]), f64(parts[is_complex<S>][i])});
    else return S(parts[0][i]);
  }
};

using Sums = SumsOf<Either<kInWords || TF32, Sum, f64>>;

// A warp's operands for one slice of k.
struct Slice {
  Fragment a[WARP_ROWS / 16], b[WARP_COLUMNS / 16];

  INLINE Slice(const u8* stage, int row, int column, int slice) {
#pragma unroll
    for (int i = 0; i < WARP_ROWS / 16; ++i) Left::read(a[i].at, stage, row + 16 * i, slice * kSliceDepth);
#pragma unroll
    for (int j = 0; j < WARP_COLUMNS / 16; ++j) {
      Right::read(b[j].at, stage + Left::kBytes, column + 16 * j, slice * kSliceDepth);
    }
  }
};

INLINE void store_sums(const Problem& p, const Tile& tile, int first_row, int first_column,
                       const Sums (&sums)[WARP_ROWS / 16][WARP_COLUMNS / 8]) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < WARP_ROWS / 8; ++i) {
    const int row = first_row + i / 2 * 16 + Left::line_at(i % 2, lane / 4);
    if (row >= tile.end_row) continue;
    Out* target = result_at(p, tile.batch, tile.part, row, 0);
#pragma unroll
    for (int j = 0; j < WARP_COLUMNS / 8; ++j) {
      // Interleaved columns find their neighbours in the other half.
      const int half = Right::kInterleaved ? 0 : j % 2, index = Right::kInterleaved ? j % 2 : 0;
      const int column = first_column + j / 2 * 16 + Right::line_at(half, lane % 4 * 2 + index);
      const auto element = [&](int next) {
        const Sums& block = sums[i / 2][Right::kInterleaved ? j / 2 * 2 + next : j];
        return finish(p, tile.batch, row, column + next, block.at(i % 2 * 2 + (Right::kInterleaved ? index : next)));
      };
      const Vector<Out, 2> pair = cast_pair<Out>(element(0), element(1));
      if constexpr (STORE_PAIRS) {
        if (column < int(p.n)) *reinterpret_cast<Vector<Out, 2>*>(target + column) = pair;
      } else {
        if (column < int(p.n)) target[column * p.out.column_stride] = pair.at[0];
        if (column + 1 < int(p.n)) target[(column + 1) * p.out.column_stride] = pair.at[1];
      }
    }
  }
}

__global__ __launch_bounds__(kThreads, RESIDENTS) void gemm_mma(const __grid_constant__ Problem p) {
  extern __shared__ __align__(128) u8 stages[];
  check_offsets(p);
  const Tile tile = Walk<TILE_ROWS, TILE_COLUMNS>(p).at(p, blockIdx.x);
  if (kGrouped && tile.end_row == 0) return;
  const int warp = threadIdx.x / 32, row = warp / kWarpsAcross * WARP_ROWS, column = warp % kWarpsAcross * WARP_COLUMNS;
  Left a(p.a.at<A>(tile.batch, tile.row, tile.first_step), p.a.row_stride, p.a.column_stride,
         tile.end_row - tile.row, tile.depth);
  Right b(p.b.at<A>(tile.batch, tile.first_step, tile.column), p.b.column_stride, p.b.row_stride,
          int(p.n) - tile.column, tile.depth);
  Gather gather(p, tile);
  const auto end_stage = [&] { a.advance(), b.advance(), gather.first_step += DEPTH, commit_copies(); };
  await_previous_kernel();

  int reading = 0, writing = 0;
#pragma unroll 1
  for (; writing < (STAGES - 1) * kStageBytes; writing += kStageBytes) {
    a.copy<1>(stages + writing, 0, gather);
    b.copy<1>(stages + writing + Left::kBytes, 0, gather);
    end_stage();
  }
  await_copies<STAGES - 2>();
  __syncthreads();

  Sums sums[WARP_ROWS / 16][WARP_COLUMNS / 8] = {};
  Slice current(stages, row, column, 0);
#pragma unroll 1
  for (int left = tile.depth; left > 0; left -= DEPTH) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      // The last slice is in registers by now, so the stage can be given up before it is multiplied.
      if (slice == kSlices - 1) {
        await_copies<STAGES - 2>();
        __syncthreads();
        writing = reading;
        reading = reading == (STAGES - 1) * kStageBytes ? 0 : reading + kStageBytes;
      }
      const auto read_next = [&] { return Slice(stages + reading, row, column, (slice + 1) % kSlices); };
      const Slice early = kReadsAhead ? read_next() : current;
      if (slice < kSlices - 1) {
        a.copy<kSlices - 1>(stages + writing, slice, gather);
        b.copy<kSlices - 1>(stages + writing + Left::kBytes, slice, gather);
      }
      if (slice == kSlices - 2) end_stage();
#pragma unroll
      for (int i = 0; i < WARP_ROWS / 16; ++i) {
#pragma unroll
        for (int j = 0; j < WARP_COLUMNS / 8; ++j) {
          sums[i][j].add_product(current.a[i].at, current.b[j / 2].at[j % 2 * 2], current.b[j / 2].at[j % 2 * 2 + 1]);
        }
      }
      current = kReadsAhead ? early : read_next();
    }
  }

  await_copies<0>();
  store_sums(p, tile, tile.row + row, tile.column + column, sums);
}
