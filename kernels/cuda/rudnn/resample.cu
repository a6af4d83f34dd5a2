// Pooling, interpolation and their gradients: each result gathers the inputs that a table lists for each of its axes.
// Both arrays are [outer, depth, height, width, inner] and contiguous. A thread takes WIDTH elements of the inner axis.
//
// Macros: GATHERING (as in crates/rudnn/src/resample/mod.rs), TYPE, WIDTH, INDEX, CARRIED_WORDS; TAPS, those of
// each axis's rule, or zeros if the axes have tables; FLAT, if rules leave a depth of one as it is; HAS_INDICES.
#include "ruda/nest.cuh"
using namespace ruda;

using T = TYPE;
using Wide = Either<is_same<T, f64>, f64, f32>;

constexpr int kTaps[3] = {TAPS};
constexpr bool kHasRules = kTaps[0] > 0;

enum Gathering { Sum, Largest, Chosen };

// For a result's position, the first of its entries and its divisor. For one of those, an input and its weight.
struct alignas(2 * sizeof(Wide)) Entry {
  int index;
  Wide weight;
};

// `Rule` in crates/rudnn/src/resample/table.rs.
struct Rule {
  int taps, stride, before, counted_padding;
};

// `Arguments` in crates/rudnn/src/cuda/resample.rs.
struct Problem {
  const Vector<T, WIDTH>* x;
  Vector<T, WIDTH>* out;
  Vector<i64, WIDTH>* indices;
  const Entry* entries;
  u64 count;
  Divisor inner, outputs[3];
  i64 inputs[3], positions[3];
  Rule rules[3];
};

// The entries themselves, unless there is only one word.
struct alignas(CARRIED_WORDS > 1 ? 16 : 8) Carried {
  u64 words[CARRIED_WORDS];
};

// What a result gathers along one axis.
template <int Axis>
struct Span {
  static constexpr int kOwnTaps = kTaps[Axis];
  const Entry* entries;
  int first = 0, end = 1;
  Wide divisor = 1;

  // Takes this axis's position off the end of `outer`.
  INLINE Span(const Problem& p, const Entry* entries, INDEX& outer) : entries(entries) {
    if (Axis == 0 && FLAT) return;
    const int output = p.outputs[Axis].remainder(outer), len = p.inputs[Axis];
    outer = p.outputs[Axis].quotient(outer);
    if (kHasRules) {
      const Rule rule = p.rules[Axis];
      const int start = output * rule.stride - rule.before, stop = start + kOwnTaps;
      first = max(start, 0), end = min(stop, len);
      divisor = min(stop, len + rule.counted_padding) - max(start, -rule.counted_padding);
    } else {
      const Entry* position = entries + p.positions[Axis] + output;
      first = position[0].index, end = position[1].index, divisor = position[0].weight;
    }
  }

  // A rule makes up for the padding by repeating its last input with no weight, so that its loads need no branch.
  template <class Visit>
  INLINE void each(Visit visit) const {
#pragma unroll
    for (int tap = 0; tap < kOwnTaps; ++tap) visit(Entry{min(first + tap, end - 1), Wide(first + tap < end)});
#pragma unroll(Axis == 2 ? 3 : 1)
    for (int at = first; !kHasRules && at < end; ++at) visit(entries[at]);
  }
};

__global__ __launch_bounds__(256) void resample(const __grid_constant__ Problem p,
                                                const __grid_constant__ Carried carried) {
  const Entry* entries = CARRIED_WORDS > 1 ? reinterpret_cast<const Entry*>(carried.words) : p.entries;
  const INDEX element = INDEX(blockIdx.x) * 256 + threadIdx.x, inner = p.inner.remainder(element);
  if (element >= INDEX(p.count)) return;
  await_previous_kernel();
  INDEX outer = p.inner.quotient(element);
  const INDEX pixel = outer;
  const Span<2> widths(p, entries, outer);
  const Span<1> heights(p, entries, outer);
  const Span<0> depths(p, entries, outer);
  const i64 own = pixel - outer * INDEX(p.outputs[0].value * p.outputs[1].value * p.outputs[2].value);
  const INDEX start = outer * INDEX(p.inputs[0] * p.inputs[1] * p.inputs[2]);

  Wide results[WIDTH];
  Vector<i64, WIDTH> places;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) results[i] = GATHERING == Largest ? -__int_as_float(0x7f800000) : 0, places.at[i] = 0;
  bool is_first = true;
  const auto gather = [&](Entry plane, Entry row, Entry column) {
    const INDEX place = (plane.index * INDEX(p.inputs[1]) + row.index) * INDEX(p.inputs[2]) + column.index;
    const INDEX at = (start + place) * INDEX(p.inner.value) + inner;
    const Vector<T, WIDTH> values = p.x[at];
    const Wide weight = plane.weight * row.weight * column.weight;
    if (GATHERING == Chosen) places = p.indices[at];
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) {
      const Wide value = cast<Wide>(values.at[i]);
      if (GATHERING == Sum) results[i] += !kHasRules ? value * weight : weight > 0 ? value : 0;
      if (GATHERING == Chosen && places.at[i] == own) results[i] += value;
      if (GATHERING == Largest && (is_first || value > results[i] || value != value))
        results[i] = value, places.at[i] = place;
    }
    is_first = false;
  };
  depths.each([&](Entry plane) {
    heights.each([&](Entry row) { widths.each([&](Entry column) { gather(plane, row, column); }); });
  });
  const Wide divisor = widths.divisor * heights.divisor * depths.divisor;
  Vector<T, WIDTH> narrowed;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) narrowed.at[i] = cast<T>(GATHERING == Sum ? results[i] / divisor : results[i]);
  p.out[element] = narrowed;
  if (GATHERING == Largest && HAS_INDICES) p.indices[element] = places;
}
