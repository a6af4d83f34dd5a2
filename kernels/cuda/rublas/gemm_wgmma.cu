// Hopper's kernel. Each block stays resident and works through tiles: one thread feeds a ring of stages by TMA, and
// a warpgroup for every 64 rows multiplies. The blocks of a cluster lie one under another and share their loads of b.
//
// Macros: TILE_ROWS (64 or 128), TILE_COLUMNS (a multiple of 64), CLUSTER, STAGES, STORE_BY_TMA, and
// A_BOX_ROWS, which is 64 unless a has fewer rows.
#include "rublas/gemm.cuh"
#include "ruda/hopper.cuh"

constexpr int kGroups = TILE_ROWS / 64, kWarps = 4 * kGroups;
constexpr int kDepth = 128 / sizeof(A);
constexpr int kStoreColumns = sizeof(Out) == 4 ? 32 : 64, kStoreBuffers = 2;

// With a short box, wgmma reads on into `b` and makes rows that are never stored.
struct alignas(1024) Stage {
  u8 a[kGroups][A_BOX_ROWS * 128];
  u8 b[TILE_COLUMNS / 64][64 * 128];
};

struct Shared {
  Stage stages[STAGES];
  u8 results[kWarps][kStoreBuffers][16 * 128];
  Barrier filled[STAGES], drained[STAGES];
};

template <class Visit>
INLINE void for_each_tile(const Problem& p, Visit visit) {
  Walk<CLUSTER * TILE_ROWS, TILE_COLUMNS> tiling(p);
  for (u32 index = blockIdx.x / CLUSTER; index < tiling.count; index += gridDim.x / CLUSTER) {
    Tile tile = tiling.at(p, index);
    if (kGrouped && tile.end_row == 0) break;
    tile.row += blockIdx.x % CLUSTER * TILE_ROWS;
    visit(tile);
  }
}

// The map of a broadcast operand has one matrix along that axis.
template <bool AlongK, int Cluster>
INLINE void load_box(const TensorMap& map, const Matrix& matrix, Batch batch, int line, int step, void* target,
                     Barrier& filled) {
  map.load<Cluster>(target, filled, AlongK ? step : line, AlongK ? line : step, matrix.inner_stride ? batch.inner : 0,
                    matrix.outer_stride ? batch.outer : 0);
}

INLINE void load_windows(const TensorMap& map, const Windows& windows, int group, int line, int step, void* target,
                         Barrier& filled) {
  const Place corner = windows.corner(A_ALONG_K ? line : step), tap = windows.tap(A_ALONG_K ? step : line);
  map.load_windows<3 - Windows::kFirstAxis>(target, filled, corner.rest, corner.at, tap.at,
                                            group * windows.channels + tap.rest);
}

INLINE void produce(const Problem& p, const TensorMap& a, const TensorMap& b, Shared& shared) {
  RingPosition<STAGES> ring;
  for_each_tile(p, [&](const Tile& tile) {
    for (int step = tile.first_step; step < tile.first_step + tile.depth; step += kDepth, ring.advance()) {
      Stage& stage = shared.stages[ring.stage];
      Barrier& filled = shared.filled[ring.stage];
      shared.drained[ring.stage].wait(ring.parity ^ 1);
      filled.arrive_expecting(sizeof(Stage));
#pragma unroll
      for (int box = 0; box < kGroups; ++box) {
        const int line = tile.row + 64 * box;
        if constexpr (kWindowed) load_windows(a, p.windows, tile.batch.inner, line, step, stage.a[box], filled);
        else load_box<A_ALONG_K, 1>(a, p.a, tile.batch, line, step, stage.a[box], filled);
      }
#pragma unroll
      for (int box = 0; box < TILE_COLUMNS / 64; ++box) {
        if (box % CLUSTER == blockIdx.x % CLUSTER) {
          load_box<B_ALONG_K, CLUSTER>(b, p.b, tile.batch, tile.column + 64 * box, step, stage.b[box], filled);
        }
      }
    }
  });
  // The block must outlive the other blocks' arrivals at its barriers.
  for (int i = 0; CLUSTER > 1 && i < STAGES; ++i, ring.advance()) shared.drained[ring.stage].wait(ring.parity ^ 1);
}

// A chunk of the residual, as a warp fetches it: eight lanes take each row, 16 bytes each.
struct Residual {
  static constexpr bool kIsStaged = RESIDUAL && STORE_BY_TMA;
  static constexpr int kRun = 16 / sizeof(Out);
  Vector<Out, kRun> held[4];

  INLINE void fetch(const Problem& p, const Tile& tile, int first_row, int first_column) {
    const int lane = threadIdx.x % 32, column = first_column + lane % 8 * kRun;
    if (!kIsStaged || column >= min(tile.column + TILE_COLUMNS, int(p.n))) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Out* run = residual_at(p, tile.batch, first_row + 4 * i + lane / 8, column);
      held[i] = *reinterpret_cast<const Vector<Out, kRun>*>(run);
    }
  }

  INLINE void stage(u8* buffer) const {
    if constexpr (kIsStaged) {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        *reinterpret_cast<Vector<Out, kRun>*>(buffer + swizzled(4 * i + lane / 8, lane % 8 * 16)) = held[i];
      }
      __syncwarp();
    }
  }

  // Asks for a tile's rows early, so that they are in the level 2 cache when its sums are done.
  INLINE static void request(const Problem& p, const Tile& tile, int first_row) {
    constexpr int kLine = 128 / sizeof(Out);
    for (int column = threadIdx.x % 2 * kLine; kIsStaged && column < TILE_COLUMNS; column += 2 * kLine) {
      const Out* line = residual_at(p, tile.batch, first_row + int(threadIdx.x % 32 / 2), tile.column + column);
      asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
    }
  }
};

// Stores a warp's 16 rows through its own buffers, so that it waits for no other warp.
INLINE void store_rows(const Problem& p, const TensorMap& out, const Tile& tile, int first_row,
                       const Sum (&sums)[TILE_COLUMNS / 2], u8 (&buffers)[kStoreBuffers][16 * 128], u32& stores) {
  const int lane = threadIdx.x % 32;
  Residual residual;
  residual.fetch(p, tile, first_row, tile.column);
#pragma unroll 1
  for (int chunk = 0; chunk < min(TILE_COLUMNS, int(p.n) - tile.column); chunk += kStoreColumns) {
    const int first_column = tile.column + chunk;
    // Registers cannot be indexed, and one copy of the epilogue compiles much faster than one for each chunk.
    Sum chosen[kStoreColumns / 2];
#pragma unroll
    for (int i = 0; i < TILE_COLUMNS / 2; ++i) {
      const bool in_chunk = 2 * i / kStoreColumns * kStoreColumns == chunk;
      if (i < kStoreColumns / 2 || in_chunk) chosen[i % (kStoreColumns / 2)] = sums[i];
    }
    u8* buffer = buffers[stores++ % kStoreBuffers];
    if (STORE_BY_TMA && lane == 0) await_store_reads<kStoreBuffers - 1>();
    __syncwarp();
    residual.stage(buffer);
    residual.fetch(p, tile, first_row, first_column + kStoreColumns);
#pragma unroll
    for (int pair = 0; pair < kStoreColumns / 4; ++pair) {
      const int row = lane / 4 + pair % 2 * 8, column = pair / 2 * 8 + lane % 4 * 2;
      auto& slot = *reinterpret_cast<Vector<Out, 2>*>(buffer + swizzled(row, column * sizeof(Out)));
      const Vector<Out, 2> staged = slot;
      const auto element = [&](int i) {
        const Out* own = Residual::kIsStaged ? staged.at + i : nullptr;
        return finish(p, tile.batch, first_row + row, first_column + column + i, chosen[2 * pair + i], own);
      };
      slot = cast_pair<Out>(element(0), element(1));
    }
    if (STORE_BY_TMA) publish_shared_writes();
    __syncwarp();
    const int rows = min(16, tile.end_row - first_row);
    if (STORE_BY_TMA && (!kGrouped || rows == 16)) {
      if (lane == 0) out.store(buffer, first_column, first_row, kGrouped ? 0 : tile.batch.inner, tile.batch.outer);
    } else {
      // No store is added for the next wait to count.
      if (STORE_BY_TMA && lane == 0) await_store_reads<0>();
      for (int column = lane; column < min(kStoreColumns, int(p.n) - first_column); column += 32) {
        Out* target = result_at(p, tile.batch, tile.part, first_row, first_column + column);
#pragma unroll 4
        for (int row = 0; row < rows; ++row) {
          target[row * p.out.row_stride] = *reinterpret_cast<Out*>(buffer + swizzled(row, column * sizeof(Out)));
        }
      }
    }
  }
}

INLINE void consume(const Problem& p, const TensorMap& out, Shared& shared, int warp) {
  // How far one instruction moves a descriptor: 32 bytes along a row, or 16 rows down.
  constexpr int kAStep = A_ALONG_K ? 2 : 128, kBStep = B_ALONG_K ? 2 : 128;
  const int lane = threadIdx.x % 32;
  const auto release = [&](u32 stage) {
    if (CLUSTER == 1 && lane == 0) shared.drained[stage].arrive();
    if (CLUSTER > 1 && lane < CLUSTER) shared.drained[stage].arrive_in(lane);
  };
  RingPosition<STAGES> ring;
  u32 stores = 0;
  Sum sums[TILE_COLUMNS / 2];
  for_each_tile(p, [&](const Tile& tile) {
    // A group's last tile often has no rows for the second warpgroup, which then leaves the tensor cores to the first.
    if (kGrouped && tile.row + warp / 4 * 64 >= tile.end_row) {
      for (int step = 0; step < tile.depth; step += kDepth, ring.advance()) {
        shared.filled[ring.stage].wait(ring.parity);
        release(ring.stage);
      }
      return;
    }
    u32 previous = 0;
    Residual::request(p, tile, tile.row + 16 * warp);
    pin(sums);
#pragma unroll 1
    for (int step = 0; step < tile.depth; step += kDepth, ring.advance()) {
      const Stage& stage = shared.stages[ring.stage];
      const u64 a = describe_boxes(stage.a[warp / 4]), b = describe_boxes(stage.b);
      shared.filled[ring.stage].wait(ring.parity);
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        wgmma<A, A_ALONG_K, B_ALONG_K>(sums, a + i * kAStep, b + i * kBStep, i > 0 || step > 0);
      }
      commit_wgmma();
      // One stage's products stay in flight while the stage before it is handed back.
      await_wgmma<1>();
      if (step > 0) release(previous);
      previous = ring.stage;
    }
    await_wgmma<0>();
    pin(sums);
    release(previous);
    const int first_row = tile.row + 16 * warp;
    if (first_row < tile.end_row) store_rows(p, out, tile, first_row, sums, shared.results[warp], stores);
  });
  if (STORE_BY_TMA && lane == 0) await_store_reads<0>();
}

#if CLUSTER > 1
__cluster_dims__(CLUSTER)
#endif
__global__ __launch_bounds__(128 * (kGroups + 1), 1) void gemm_wgmma(const __grid_constant__ TensorMap a,
                                                                     const __grid_constant__ TensorMap b,
                                                                     const __grid_constant__ TensorMap out,
                                                                     const __grid_constant__ Problem p) {
  // Three warpgroups start with 168 registers a thread, too few for wide tiles.
  constexpr bool kMovesRegisters = kGroups == 2 && TILE_COLUMNS > 128;
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // The shuffle tells the compiler that the whole warp agrees.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (threadIdx.x < STAGES) {
    shared.filled[threadIdx.x].init(1);
    shared.drained[threadIdx.x].init(kWarps * CLUSTER);
  } else if (threadIdx.x == 32 * kWarps) {
    a.prefetch();
    b.prefetch();
    if (STORE_BY_TMA) out.prefetch();
  }
  publish_barriers<CLUSTER>();
  await_previous_kernel();
  admit_next_kernel();
  check_offsets(p);

  if (warp >= kWarps) {
    if constexpr (kMovesRegisters) release_registers<40>();
    if (threadIdx.x == 32 * kWarps) produce(p, a, b, shared);
  } else {
    if constexpr (kMovesRegisters) claim_registers<232>();
    consume(p, out, shared, warp);
  }
}
