// The element types and the casts between them. NVRTC brings no headers, so this is all there is.
// Casts follow the rules of crates/ruda-core/src/element.rs.
#pragma once

#define INLINE __device__ __forceinline__

namespace ruda {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

// Elements that are loaded or stored by one instruction.
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
  T at[N];
};

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_half = is_same<T, f16> || is_same<T, bf16>;
template <class T> constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;
template <class T> constexpr bool is_complex = is_same<T, c64> || is_same<T, c128>;

template <bool First, class A, class B> struct Choose { using Type = A; };
template <class A, class B> struct Choose<false, A, B> { using Type = B; };
template <bool First, class A, class B> using Either = typename Choose<First, A, B>::Type;

// So many bytes, which one instruction moves.
template <int N> using Bytes = Either<N == 1, u8, Either<N == 2, u16, Vector<u32, (N + 3) / 4>>>;

INLINE f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

INLINE f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

INLINE bf16 round_to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
  bf16 narrow;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
  return narrow;
#else
  const u32 bits = __float_as_uint(x);
  return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

template <class To, class From>
INLINE To cast(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_half<From>) {
    return cast<To>(widen(x));
  } else if constexpr (is_complex<To>) {
    using Part = decltype(To::re);
    if constexpr (is_complex<From>) return {Part(x.re), Part(x.im)};
    else return {Part(x), 0};
  } else if constexpr (is_complex<From>) {
    if constexpr (is_same<To, bool>) return x.re != 0 || x.im != 0;
    else return cast<To>(x.re);
  } else if constexpr (is_same<To, f16>) {
    f16 narrow;
    if constexpr (is_same<From, f64>) asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(x));
    else asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(f32(x)));
    return narrow;
  } else if constexpr (is_same<To, bf16>) {
    return round_to_bf16(f32(x));
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    if (x != x) return 0;
    return is_same<To, u64> && x >= 0 ? To(__double2ull_rz(x)) : To(__double2ll_rz(x));
  } else {
    return To(x);
  }
}

// Two casts, in one instruction where there is one.
template <class To, class From>
INLINE Vector<To, 2> cast_pair(From first, From second) {
#if __CUDA_ARCH__ >= 800
  if constexpr (is_half<To> && is_same<From, f32>) {
    union { u32 bits; Vector<To, 2> pair; } both;
    if constexpr (is_same<To, f16>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(both.bits) : "f"(first), "f"(second));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(both.bits) : "f"(first), "f"(second));
    return both.pair;
  } else
#endif
    return {cast<To>(first), cast<To>(second)};
}

// Reads an element that another library may have written: any byte but 0 is true.
template <class T>
INLINE T load(const T* source) {
  if constexpr (is_same<T, bool>) return *reinterpret_cast<const u8*>(source) != 0;
  else return *source;
}

// What to read memory as, before a cast to `T`, for the same reason.
template <class T> using Raw = Either<is_same<T, bool>, u8, T>;

template <class To, class From>
INLINE To cast_raw(Raw<From> x) {
  return cast<To>(cast<From>(x));
}

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Every kernel of ours calls this before it touches memory. On Hopper and later, that lets its
// launch and set-up overlap the end of the kernel before it.
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start its set-up once every block has come this far. Only for kernels that fill a
// multiprocessor alone: otherwise the next one's blocks crowd onto those that have room first.
INLINE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace ruda
