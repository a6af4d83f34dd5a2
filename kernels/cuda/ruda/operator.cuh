// What the kernels that TVM writes for users' operators need, in place of the toolkit's headers.

#include "ruda/types.cuh"

using uchar = ruda::u8;
using ushort = ruda::u16;
using uint = ruda::u32;
using int8_t = ruda::i8;
using int64_t = ruda::i64;
using uint64_t = ruda::u64;

INLINE int thread_index() { return threadIdx.x; }
INLINE int block_index() { return blockIdx.x; }

INLINE float widen_half(ushort bits) { return ruda::widen(ruda::f16{bits}); }
INLINE ushort round_to_half(float x) { return ruda::cast<ruda::f16>(x).bits; }

// The value of the thread whose number differs in these bits.
template <class T>
INLINE T exchanged(T value, int bits) {
  return T(__shfl_xor_sync(~0u, +value, bits));
}
