// Rows of a head in shared memory, and a warp's products with them: by wgmma if WGMMA is set, and else by mma.sync.
#pragma once
#include "ruda/ampere.cuh"
#include "ruda/hopper.cuh"
#include "rudnn/scores.cuh"

constexpr int whole_boxes(int depth) { return (depth + 63) / 64 * 64; }

template <int Rows, int Depth>
struct alignas(1024) Tile {
  static constexpr int kBoxes = whole_boxes(Depth) / 64;
  u8 boxes[kBoxes][Rows * 128];

  // The map of a broadcast operand has one matrix along that axis.
  INLINE void load(const TensorMap& map, const Heads& heads, Barrier& filled, int batch, int head, int row) {
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      map.load<1>(boxes[box], filled, 64 * box, row, heads.head_stride ? head : 0, heads.batch_stride ? batch : 0);
    }
  }

  // The whole block's asynchronous copy of `count` rows. The rest is zeros.
  template <int Threads, class RowAt>
  INLINE void copy(int count, int depth, RowAt row_at) {
#pragma unroll
    for (int first = 0; first < Rows; first += Threads / 8) {
      const int row = first + threadIdx.x / 8, column = threadIdx.x % 8 * 8;
      const T* source = row < count ? row_at(row) + column : nullptr;
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        copy_async<16>(address(row, 64 * box + column), source + 64 * box, row < count && 64 * box + column < depth);
      }
    }
  }

  INLINE u32 address(int row, int column) const {
    return shared_address(boxes[column / 64]) + swizzled(row, column % 64 * 2);
  }
};

template <class E, int N>
INLINE auto& four(E (&values)[N], int index) {
  return reinterpret_cast<E(&)[4]>(values[4 * index]);
}

// Starts setting `sums` to warp `warp`'s 16 rows of `a`, times the transpose of `b`.
template <int Rows, int Columns, int Depth>
INLINE void multiply_rows(f32 (&sums)[Columns / 2], const Tile<Rows, Depth>& a, int warp,
                          const Tile<Columns, Depth>& b) {
#if WGMMA
  const u64 left = describe_boxes(a.boxes[0] + warp / 4 * 64 * 128), right = describe_boxes(b.boxes);
  pin(sums);
  begin_wgmma();
#pragma unroll
  for (int step = 0; step < Depth / 16; ++step) {
    const int box = step / 4, within = step % 4 * 2;
    wgmma<T, true, true>(sums, left + box * Rows * 8 + within, right + box * Columns * 8 + within, step > 0);
  }
  commit_wgmma();
#else
  const int lane = lane_index();
#pragma unroll
  for (f32& sum : sums) sum = 0;
#pragma unroll
  for (int step = 0; step < Depth; step += 16) {
    u32 left[4], right[4];
    load_matrices<false>(left, a.address(16 * warp + lane % 16, step + lane / 16 * 8));
#pragma unroll
    for (int j = 0; j < Columns / 16; ++j) {
      load_matrices<false>(right, b.address(16 * j + lane % 8 + lane / 16 * 8, step + lane / 8 % 2 * 8));
      mma<T>(four(sums, 2 * j), left, right[0], right[1]);
      mma<T>(four(sums, 2 * j + 1), left, right[2], right[3]);
    }
  }
#endif
}

// Starts adding to `sums` the product of packed weights and the columns of `b` from a box on.
template <int N, int Rows, int Depth>
INLINE void add_weighted(f32 (&sums)[N], u32 (&weights)[Rows / 4], const Tile<Rows, Depth>& b, int first_box = 0) {
#if WGMMA
  const u64 right = describe_boxes<Rows>(b.boxes[first_box]);
  pin(weights);
  pin(sums);
  begin_wgmma();
#pragma unroll
  for (int step = 0; step < Rows / 16; ++step)
    wgmma_from_registers<T, false>(sums, four(weights, step), right + 128 * step, 1);
  commit_wgmma();
#else
#pragma unroll
  for (int step = 0; step < Rows / 16; ++step) {
#pragma unroll
    for (int j = 0; j < N / 8; ++j) {
      u32 right[4];
      load_matrices<true>(
          right, b.address(16 * step + lane_index() % 16, 16 * j + lane_index() / 16 * 8) + first_box * Rows * 128);
      mma<T>(four(sums, 2 * j), four(weights, step), right[0], right[1]);
      mma<T>(four(sums, 2 * j + 1), four(weights, step), right[2], right[3]);
    }
  }
#endif
}

// Waits until at most `Pending` products are unfinished, which leaves these operands free.
template <int Pending, class... Operands>
INLINE void await_products(Operands&... operands) {
#if WGMMA
  await_wgmma<Pending>();
  (pin(operands), ...);
#endif
}
