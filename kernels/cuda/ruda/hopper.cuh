// The instructions of sm_90a: transaction barriers, clusters, the tensor memory accelerator (TMA) and wgmma.
#pragma once
#include "ruda/types.cuh"

namespace ruda {

INLINE u32 rank_in_cluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// Makes new barriers visible to TMA and to every thread of the cluster.
template <int Cluster>
INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\n fence.proxy.async.shared::cta;" ::: "memory");
  if constexpr (Cluster > 1) asm volatile("barrier.cluster.arrive.relaxed;\n barrier.cluster.wait;" ::: "memory");
  else __syncthreads();
}

// A barrier in shared memory. A phase ends when its arrivals and its expected bytes have all come.
struct Barrier {
  u64 state;

  INLINE void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives at the same barrier in another block of the cluster.
  INLINE void arrive_in(u32 rank) {
    asm volatile("{ .reg .b32 remote;\n mapa.shared::cluster.u32 remote, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
                 ::"r"(shared_address(this)), "r"(rank) : "memory");
  }

  INLINE void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  // Waits for the end of the phase with this parity.
  INLINE void wait(u32 parity) {
    asm volatile("{ .reg .pred done;\n again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(shared_address(this)), "r"(parity) : "memory");
  }
};

// A place in a ring of stages, and the parity of its lap.
template <int Stages>
struct RingPosition {
  u32 stage = 0, parity = 0;

  INLINE void advance() {
    if (++stage == Stages) stage = 0, parity ^= 1;
  }
};

// `TensorMap` in crates/ruda-cuda. Coordinates go from the contiguous axis outwards.
struct alignas(64) TensorMap {
  u64 opaque[16];

  INLINE void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }

  // Loads a box to the same place in each of `Cluster` blocks, and reports to the same barrier in each.
  template <int Cluster>
  INLINE void load(void* target, Barrier& barrier, int x, int y, int z, int w) const {
#define RUDA_LOAD(modifier, mask)                                                                               \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier           \
               " [%0], [%1, {%3, %4, %5, %6}], [%2]" mask ";" ::"r"(shared_address(target)), "l"(this),         \
               "r"(shared_address(&barrier)), "r"(x), "r"(y), "r"(z), "r"(w), "h"(u16((1 << Cluster) - 1))      \
               : "memory")
    if constexpr (Cluster > 1) RUDA_LOAD(".multicast::cluster", ", %7");
    else RUDA_LOAD("", "");
#undef RUDA_LOAD
  }

  // Loads some channels at one tap of each window from `corner` on. Both are a depth, a height and a width.
  template <int Rank>
  INLINE void load_windows(void* target, Barrier& barrier, int image, const int (&corner)[3], const int (&tap)[3],
                           int channel) const {
#define RUDA_LOAD(rank, coordinates, offsets)                                                                       \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "    \
               "[%1, {%3, " coordinates ", %7}], [%2], {" offsets "};" ::"r"(shared_address(target)), "l"(this),    \
               "r"(shared_address(&barrier)), "r"(channel), "r"(corner[2]), "r"(corner[1]), "r"(corner[0]),         \
               "r"(image), "h"(u16(tap[2])), "h"(u16(tap[1])), "h"(u16(tap[0])) : "memory")
    if constexpr (Rank == 2) RUDA_LOAD("4d", "%4, %5", "%8, %9");
    else RUDA_LOAD("5d", "%4, %5, %6", "%8, %9, %10");
#undef RUDA_LOAD
  }

  // Stores a box, as one group for `await_store_reads`.
  INLINE void store(const void* source, int x, int y, int z, int w) const {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];\n"
                 "cp.async.bulk.commit_group;" ::"l"(this), "r"(shared_address(source)), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
  }
};

// Loads an object, whose size and addresses are multiples of 16, into shared memory.
template <class T>
INLINE void load_bulk(T& target, const T& source, Barrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(&target)), "l"(&source), "n"(int(sizeof(T))), "r"(shared_address(&barrier))
               : "memory");
}

// Waits until at most `Pending` of this thread's stores have yet to read their shared memory.
template <int Pending>
INLINE void await_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Orders this thread's writes to shared memory before TMA's reads.
INLINE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Where byte `byte` of row `row` lies in a box of 128-byte rows.
INLINE int swizzled(int row, int byte) { return row * 128 + (byte ^ row % 8 * 16); }

template <int Count>
INLINE void release_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count)); }
template <int Count>
INLINE void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count)); }

// Describes swizzled boxes, one after another, to wgmma. Adding n moves it on by 16 n bytes.
template <int Rows = 64>
INLINE u64 describe_boxes(const void* first) {
  constexpr u64 kBoxBytes = Rows * 128, kEightRowBytes = 8 * 128, kSwizzle128 = 1;
  return (shared_address(first) & 0x3ffff) >> 4 | kBoxBytes >> 4 << 16 | kEightRowBytes >> 4 << 32 | kSwizzle128 << 62;
}

INLINE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
INLINE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of the sums across this point, since wgmma writes them behind its back.
template <class S, int Count>
INLINE void pin(S (&sums)[Count]) {
#pragma unroll
  for (S& sum : sums) {
    if constexpr (is_same<S, f32>) asm volatile("" : "+f"(sum)::"memory");
    else asm volatile("" : "+r"(sum)::"memory");
  }
}

// The instruction names each register of its sums. The other operands go first, so that their numbers are fixed.
#define RUDA_SUMS_64 \
  "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define RUDA_SUMS_128 RUDA_SUMS_64 \
  ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
  "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define RUDA_SUMS_192 RUDA_SUMS_128 \
  ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, " \
  "%83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define RUDA_SUMS_256 RUDA_SUMS_192 \
  ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, " \
  "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"
#define RUDA_BIND_8(c, i) \
  c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3]), \
  c(sums[i + 4]), c(sums[i + 5]), c(sums[i + 6]), c(sums[i + 7])
#define RUDA_BIND_32(c, i) RUDA_BIND_8(c, i), RUDA_BIND_8(c, i + 8), RUDA_BIND_8(c, i + 16), RUDA_BIND_8(c, i + 24)
#define RUDA_BIND_64(c) RUDA_BIND_32(c, 0)
#define RUDA_BIND_128(c) RUDA_BIND_64(c), RUDA_BIND_32(c, 32)
#define RUDA_BIND_192(c) RUDA_BIND_128(c), RUDA_BIND_32(c, 64)
#define RUDA_BIND_256(c) RUDA_BIND_192(c), RUDA_BIND_32(c, 96)
#define RUDA_WGMMA_OF(n, types, c, options)                                                         \
  if constexpr (2 * Count == n)                                                                     \
    asm volatile("{ .reg .pred keep;\n setp.ne.b32 keep, %2, 0;\n wgmma.mma_async.sync.aligned.m64n" #n types \
                 " {" RUDA_SUMS_##n "}, %0, %1, keep" options "; }"                                 \
                 : "+l"(a), "+l"(b), "+r"(accumulate), RUDA_BIND_##n(c));
#define RUDA_WGMMA(...) \
  { RUDA_WGMMA_OF(64, __VA_ARGS__) RUDA_WGMMA_OF(128, __VA_ARGS__) \
    RUDA_WGMMA_OF(192, __VA_ARGS__) RUDA_WGMMA_OF(256, __VA_ARGS__) }
#define RUDA_WGMMA_HALF(types)                                           \
  {                                                                      \
    if constexpr (AAlongK && BAlongK) RUDA_WGMMA(types, "+f", ", 1, 1, 0, 0") \
    else if constexpr (AAlongK) RUDA_WGMMA(types, "+f", ", 1, 1, 0, 1")  \
    else if constexpr (BAlongK) RUDA_WGMMA(types, "+f", ", 1, 1, 1, 0")  \
    else RUDA_WGMMA(types, "+f", ", 1, 1, 1, 1")                         \
  }

// A warpgroup's product of 64 rows and 2 * Count columns over 32 bytes of k. f32 stands for TF32. Only the half
// types may have rows that do not run along k.
template <class T, bool AAlongK, bool BAlongK, class S, int Count>
INLINE void wgmma(S (&sums)[Count], u64 a, u64 b, u32 accumulate) {
  if constexpr (is_same<T, f16>) RUDA_WGMMA_HALF("k16.f32.f16.f16")
  else if constexpr (is_same<T, bf16>) RUDA_WGMMA_HALF("k16.f32.bf16.bf16")
  else if constexpr (is_same<T, f32>) RUDA_WGMMA("k8.f32.tf32.tf32", "+f", ", 1, 1")
  else RUDA_WGMMA("k32.s32.s8.s8", "+r", "")
}

#define RUDA_WGMMA_FROM(n, types, registers, turned)                                                        \
  if constexpr (2 * Count == n)                                                                             \
    asm volatile("{ .reg .pred keep;\n setp.ne.b32 keep, %2, 0;\n wgmma.mma_async.sync.aligned.m64n" #n types \
                 " {" RUDA_SUMS_##n "}, {" registers "}, %1, keep, 1, 1, " turned "; }"                     \
                 : "+l"(unused), "+l"(b), "+r"(accumulate), RUDA_BIND_##n("+f")                             \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(!BAlongK)));
#define RUDA_WGMMA_FROM_REGISTERS(types) \
  { RUDA_WGMMA_FROM(64, types, "%35, %36, %37, %38", "%39") RUDA_WGMMA_FROM(128, types, "%67, %68, %69, %70", "%71") \
    RUDA_WGMMA_FROM(192, types, "%99, %100, %101, %102", "%103")                                                     \
    RUDA_WGMMA_FROM(256, types, "%131, %132, %133, %134", "%135") }

// The same for a half type, with `a` as mma.sync takes it.
template <class T, bool BAlongK = true, int Count>
INLINE void wgmma_from_registers(f32 (&sums)[Count], const u32 (&a)[4], u64 b, u32 accumulate) {
  u64 unused = 0;
  if constexpr (is_same<T, f16>) RUDA_WGMMA_FROM_REGISTERS("k16.f32.f16.f16")
  else RUDA_WGMMA_FROM_REGISTERS("k16.f32.bf16.bf16")
}

}  // namespace ruda
