// Transforms LINES lines in a block, by Stockham's stages. The first reads the source, the last writes the target, and
// between them the lines are in shared memory.
//
// Macros: POINTS; RADICES, whose product is the complex length or else a chirp's; LINES, and the LANES (threads) and
// PITCH of each; for SOURCE and TARGET, _ACROSS (neighbouring threads take neighbouring lines) and _DENSE; TWISTS;
// MOVES_TOGETHER, if the source and the target pass through shared memory too.
#include "rufft/butterfly.cuh"

template <int... Radices> constexpr int kProduct = (Radices * ...);
template <int First, int...> constexpr int kFirst = First;
template <int... Radices> constexpr int most_held() {
  int most = 0;
  constexpr int kHeld[] = {(kProduct<RADICES> / Radices + LANES - 1) / LANES * Radices...};
  for (int held : kHeld) most = held > most ? held : most;
  return most;
}

constexpr bool kIsPacked = FORM != kComplex && POINTS % 2 == 0;
constexpr u32 kLen = kIsPacked ? POINTS / 2 : POINTS, kStaged = kProduct<RADICES>, kThreads = LINES * LANES;
// Where each table starts. A stage's roots start at the length of the transforms that it joins.
constexpr u32 kTurnsAt = kStaged, kChirpAt = kTurnsAt + kLen / 2 + 1, kSpectrumAt = kChirpAt + kLen;
constexpr bool kNeedsFewRegisters = most_held<RADICES>() * sizeof(Z) <= (MOVES_TOGETHER ? 64 : 128);
constexpr u32 kResidents = (kNeedsFewRegisters ? 1024 : 512) / ((kThreads + 31) / 32 * 32);

// A thread's line, and its place among that line's threads.
struct Seat {
  u32 line, lane;

  INLINE Seat(u32 line, u32 lane) : line(line), lane(lane) {}
  INLINE explicit Seat(bool is_across)
      : line(is_across ? threadIdx.x % LINES : threadIdx.x / LANES),
        lane(is_across ? threadIdx.x / LINES : threadIdx.x % LANES) {}

  // The gaps scatter the banks of the first stage's writes.
  INLINE Z& operator[](u32 i) const {
    extern __shared__ Z shared[];
    return shared[line * PITCH + i + (kFirst<RADICES> % 2 == 0 ? i / u32(128 / sizeof(Z)) : 0)];
  }

  // Reals lie two to a place.
  template <class T>
  INLINE T& element(u32 i) const {
    constexpr u32 kShare = sizeof(Z) / sizeof(T);
    return reinterpret_cast<T*>(&(*this)[i / kShare])[i % kShare];
  }
};

// Joins transforms of length `Span`. `Waits` says that the loads are of shared memory, which the stores overwrite.
template <u32 Span, bool Waits, int R, int... Rest, class Load, class Store>
INLINE void stages(const Problem& p, Seat seat, Load load, Store store) {
  constexpr u32 kCount = kStaged / R, kTurns = (kCount + LANES - 1) / LANES;
  const auto exists = [&](u32 turn) { return (turn + 1) * LANES <= kCount || turn * LANES + seat.lane < kCount; };
  Z x[kTurns][R];
#pragma unroll
  for (u32 turn = 0; turn < kTurns; ++turn) {
#pragma unroll
    for (u32 r = 0; r < R; ++r) x[turn][r] = exists(turn) ? load(turn * LANES + seat.lane + r * kCount) : Z{};
  }
  if (Waits) __syncthreads();
#pragma unroll
  for (u32 turn = 0; turn < kTurns; ++turn) {
    const u32 j = turn * LANES + seat.lane, k = Span == kCount ? j : j % Span;
    if (!exists(turn)) continue;
#pragma unroll
    for (u32 r = 1; r < R && Span > 1; ++r) x[turn][r] = x[turn][r] * p.tables[r * Span + k];
    butterfly(x[turn]);
#pragma unroll
    for (u32 r = 0; r < R; ++r) {
      if constexpr (sizeof...(Rest) == 0) store(j + r * Span, x[turn][r]);
      else seat[(j - k) * R + k + r * Span] = x[turn][r];
    }
  }
  if constexpr (sizeof...(Rest) > 0) {
    __syncthreads();
    const Seat next(TARGET_ACROSS);
    stages<Span * R, true, Rest...>(p, next, [=](u32 i) { return next[i]; }, store);
  }
}

// The complex transform. Its loads are for the source's seat, and its stores for the target's.
template <bool Waits, class Load, class Store>
INLINE void core(const Problem& p, Load load, Store store) {
  const Seat reader(SOURCE_ACROSS), writer(TARGET_ACROSS);
  if constexpr (kStaged == kLen) {
    stages<1, Waits, RADICES>(p, reader, load, store);
  } else {
    const auto chirped = [&](u32 i) { return i < kLen ? load(i) * p.tables[kChirpAt + i] : Z{}; };
    stages<1, Waits, RADICES>(p, reader, chirped, [&](u32 i, Z z) { writer[i] = conj(z * p.tables[kSpectrumAt + i]); });
    __syncthreads();
    stages<1, true, RADICES>(p, writer, [&](u32 i) { return writer[i]; }, [&](u32 i, Z z) {
      if (i < kLen) store(i, conj(z) * p.tables[kChirpAt + i]);
    });
  }
}

// Calls `visit(k)` for the seat's share of the places up to the middle.
template <class Visit>
INLINE void for_each_pair(Seat seat, Visit visit) {
#pragma unroll
  for (u32 first = 0; first <= kLen / 2; first += LANES) {
    if (first + LANES <= kLen / 2 + 1 || first + seat.lane <= kLen / 2) visit(first + seat.lane);
  }
}

// As parameters, the types leave the other forms' branches unchecked.
template <Form Kind, class Source, class Target>
INLINE void transform_line(const Problem& p, const Source* source, Target* target, u64 place, bool exists) {
  const Seat reader(SOURCE_ACROSS), writer(TARGET_ACROSS);
  const auto get = [&](u32 i) {
    return MOVES_TOGETHER ? reader.element<Source>(i) : source[SOURCE_DENSE ? i : i * p.source_stride];
  };
  const auto put = [&](u32 i, Target value) {
    if (MOVES_TOGETHER) writer.element<Target>(i) = value;
    else if (exists) target[TARGET_DENSE ? i : i * p.target_stride] = value;
  };
  if constexpr (Kind == kComplex) {
    core<MOVES_TOGETHER>(p, [&](u32 i) { return p.taken(get(i)); }, [&](u32 i, Z z) {
      put(i, TWISTS ? z * p.root(place, i) : p.given(z));
    });
  } else if constexpr (Kind == kFromReal && kIsPacked) {
    const auto pair = [&](u32 i) {
      return MOVES_TOGETHER ? reader[i] : SOURCE_DENSE ? ((const Z*)source)[i] : Z{get(2 * i), get(2 * i + 1)};
    };
    core<MOVES_TOGETHER>(p, pair, [&](u32 i, Z z) { writer[i] = z; });
    __syncthreads();
    for_each_pair(writer, [&](u32 k) {
      Z low = writer[k], high = writer[k == 0 ? 0 : kLen - k];
      untangle_pair(low, high, p.tables[kTurnsAt + k]);
      put(k, p.given(low * 0.5f)), put(kLen - k, p.given(high * 0.5f));
    });
  } else if constexpr (Kind == kFromReal) {
    core<MOVES_TOGETHER>(p, [&](u32 i) { return Z{get(i), 0}; }, [&](u32 i, Z z) {
      if (i <= POINTS / 2) put(i, p.given(z));
    });
  } else if constexpr (kIsPacked) {
    for_each_pair(reader, [&](u32 k) {
      Z low = p.taken(get(k)), high = p.taken(get(kLen - k));
      if (k == 0) low.im = high.im = 0;
      untangle_pair(low, high, p.tables[kTurnsAt + k]);
      reader[k == 0 ? 0 : kLen - k] = high, reader[k] = low;
    });
    __syncthreads();
    core<true>(p, [&](u32 i) { return reader[i]; }, [&](u32 i, Z z) {
      z = p.given(conj(z));
      if (MOVES_TOGETHER) writer[i] = z;
      else if (!TARGET_DENSE) put(2 * i, z.re), put(2 * i + 1, z.im);
      else if (exists) ((Z*)target)[i] = z;
    });
  } else {
    const auto mirrored = [&](u32 i) {
      const Z z = p.taken(get(min(i, POINTS - i)));
      return Z{z.re, i == 0 ? 0 : i <= POINTS / 2 ? z.im : -z.im};
    };
    core<MOVES_TOGETHER>(p, mirrored, [&](u32 i, Z z) { put(i, p.given(z).re); });
  }
}

// Calls `visit(seat, offsets)` for this thread's share of the block's elements. A seat's lane is a place in its line.
template <u32 Len, class Visit>
INLINE void for_each_element(const Nest<RANK, 3>& lines, INDEX first, INDEX last, Visit visit) {
#pragma unroll
  for (u32 turn = 0; turn * LANES < Len; ++turn) {
    const u32 at = turn * kThreads + threadIdx.x;
    const Seat seat(at / Len, at % Len);
    if ((turn + 1) * LANES <= Len || seat.line < LINES) visit(seat, lines.locate(min(first + seat.line, last)).at);
  }
}

__global__ __launch_bounds__(kThreads, kResidents < 16 ? kResidents : 16) void transform(
    const __grid_constant__ Problem p, const Nest<RANK, 3> lines) {
  const INDEX first = INDEX(blockIdx.x) * LINES, last = p.lines - 1, own = first + Seat(TARGET_ACROSS).line;
  const auto from = lines.locate(min(first + Seat(SOURCE_ACROSS).line, last)), to = lines.locate(min(own, last));
  await_previous_kernel();
  if constexpr (MOVES_TOGETHER) {
    for_each_element<FORM == kToReal ? POINTS / 2 + 1 : POINTS>(lines, first, last, [&](Seat seat, const i64* at) {
      seat.element<Source>(seat.lane) = p.source[at[0] + (SOURCE_DENSE ? seat.lane : seat.lane * p.source_stride)];
    });
    __syncthreads();
  }
  transform_line<FORM>(p, p.source + from.at[0], p.target + to.at[1], to.at[2], own <= last);
  if constexpr (MOVES_TOGETHER) {
    __syncthreads();
    for_each_element<FORM == kFromReal ? POINTS / 2 + 1 : POINTS>(lines, first, last, [&](Seat seat, const i64* at) {
      if (first + seat.line > last) return;
      p.target[at[1] + (TARGET_DENSE ? seat.lane : seat.lane * p.target_stride)] = seat.element<Target>(seat.lane);
    });
  }
}
