// Fills a dense target from the stream. A thread makes TURNS blocks, and the values of each. The counter's first word
// does not wrap within a launch.
//
// Macros: LAW, one of the structs below; TYPE; ALIGNED; TURNS.
#include "ruda/nest.cuh"
#include "rurand/philox.cuh"
using namespace ruda;

constexpr int kThreads = 256;
using Real = Either<is_same<TYPE, f64>, f64, f32>;
using Word = Either<is_same<TYPE, f64>, u64, u32>;
using Block = Vector<u32, 4>;

struct Problem {
  TYPE* target;
  const void* operand;
  i64 len;
  u64 key, counter[2], words[2];
  f64 reals[3];
  f32 singles[3];

  INLINE Real real(int i) const { return is_same<Real, f64> ? Real(reals[i]) : Real(singles[i]); }
};

// Block `index` of the draw, of whose values `count` are wanted.
struct Place {
  const Problem& p;
  i64 index;
  int count;
};

struct Bits {
  static constexpr int kValues = 4;
  using Value = u32;
  INLINE static void make(Place, const Block& block, Value (&values)[kValues]) {
    for (int i = 0; i < kValues; ++i) values[i] = block.at[i];
  }
};

// The product and the sum are rounded apart, as on every other device.
INLINE f32 unfused(f32 a, f32 b, f32 c) { return __fadd_rn(__fmul_rn(a, b), c); }
INLINE f64 unfused(f64 a, f64 b, f64 c) { return __dadd_rn(__dmul_rn(a, b), c); }

struct Uniform {
  static constexpr int kValues = 16 / sizeof(Real);
  using Value = Real;
  INLINE static void make(Place at, const Block& block, Value (&values)[kValues]) {
    for (int i = 0; i < kValues; ++i) {
      const Real x = unfused(at.p.real(1), unit(word_of<Word>(block, i)), at.p.real(0));
      values[i] = x < at.p.real(2) ? x : at.p.real(2);
    }
  }
};

struct Normal {
  static constexpr int kValues = 16 / sizeof(Real);
  using Value = Real;
  INLINE static void make(Place at, const Block& block, Value (&values)[kValues]) {
    for (int i = 0; i < kValues; i += 2) {
      const auto pair = normal_pair(word_of<Word>(block, i), word_of<Word>(block, i + 1));
      for (int j = 0; j < 2; ++j) {
        values[i + j] = max(min(at.p.real(0) + at.p.real(1) * pair.at[j], at.p.real(2)), -at.p.real(2));
      }
    }
  }
};

struct Bernoulli {
  static constexpr int kValues = 4;
  using Value = bool;
  INLINE static void make(Place at, const Block& block, Value (&values)[kValues]) {
    for (int i = 0; i < kValues; ++i) values[i] = block.at[i] < at.p.words[0];
  }
};

struct Dropout {
  static constexpr int kValues = 4;
  using Value = Real;
  INLINE static void make(Place at, const Block& block, Value (&values)[kValues]) {
    const auto x = load_run<kValues, ALIGNED>(static_cast<const TYPE*>(at.p.operand) + at.index * kValues, 1, at.count);
    for (int i = 0; i < kValues; ++i)
      values[i] = cast<Real>(x.at[i]) * (block.at[i] < at.p.words[0] ? at.p.real(0) : 0);
  }
};

// Lemire's method. A word that would bias it is replaced by the one at its place under another key.
struct Integers {
  static constexpr int kValues = 2;
  using Value = u64;
  INLINE static void make(Place at, const Block& block, Value (&values)[kValues]) {
    const auto* spans = static_cast<const u64*>(at.p.operand);
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const u64 span = spans && i < at.count ? spans[at.index * kValues + i] : at.p.words[1];
      u64 word = word_of<u64>(block, i);
      for (u64 tries = 1; word * span < span && word * span < -span % span; ++tries) {
        word = word_of<u64>(philox(at.p.key ^ tries * 0x9e3779b97f4a7c15ull, at.p.counter, at.index), i);
      }
      values[i] = at.p.words[0] + (span == 0 ? word : __umul64hi(word, span));
    }
  }
};

INLINE void draw_block(const Problem& p, i64 index, int count) {
  LAW::Value values[LAW::kValues];
  LAW::make({p, index, count}, philox(p.key, p.counter, index), values);
  Vector<TYPE, LAW::kValues> run;
#pragma unroll
  for (int i = 0; i < LAW::kValues; ++i) run.at[i] = cast<TYPE>(values[i]);
  store_run<ALIGNED>(p.target + index * LAW::kValues, 1, count, run);
}

__global__ __launch_bounds__(kThreads) void draw(const __grid_constant__ Problem p) {
  const i64 first = i64(blockIdx.x) * (kThreads * TURNS) + threadIdx.x;
  await_previous_kernel();
  if ((first + (TURNS - 1) * kThreads + 1) * LAW::kValues <= p.len) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) draw_block(p, first + turn * kThreads, LAW::kValues);
  } else {
    for (i64 index = first; index * LAW::kValues < p.len; index += kThreads) {
      draw_block(p, index, steps_left(index * LAW::kValues, p.len, LAW::kValues));
    }
  }
}
