// Pooling, interpolation and their gradients: each result gathers the inputs that a table lists for each of its axes.
// Both arrays are [outer, depth, height, width, inner] and contiguous. A thread takes WIDTH elements of the inner axis.
//
// Macros: GATHERING (as in crates/rudnn/src/resample/mod.rs), TYPE, WIDTH, INDEX, CARRIED_WORDS.
#include "ruda/nest.cuh"
using namespace ruda;

using T = TYPE;
using Wide = Either<is_same<T, f64>, f64, f32>;

enum Gathering { Sum, Largest, Chosen };

// For a result's position, the first of its entries and its divisor. For one of those, an input and its weight.
struct alignas(2 * sizeof(Wide)) Entry {
  int index;
  Wide weight;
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
};

// The entries themselves, unless there is only one word.
struct alignas(CARRIED_WORDS > 1 ? 16 : 8) Carried {
  u64 words[CARRIED_WORDS];
};

__global__ __launch_bounds__(256) void resample(const __grid_constant__ Problem p,
                                                const __grid_constant__ Carried carried) {
  const Entry* entries = CARRIED_WORDS > 1 ? reinterpret_cast<const Entry*>(carried.words) : p.entries;
  const INDEX element = INDEX(blockIdx.x) * 256 + threadIdx.x, inner = p.inner.remainder(element);
  if (element >= INDEX(p.count)) return;
  await_previous_kernel();
  INDEX outer = p.inner.quotient(element);
  const INDEX pixel = outer;
  int first[3], end[3];
  Wide divisor = 1;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    const Entry* position = entries + p.positions[axis] + p.outputs[axis].remainder(outer);
    first[axis] = position[0].index, end[axis] = position[1].index, divisor *= position[0].weight;
    outer = p.outputs[axis].quotient(outer);
  }
  const i64 own = pixel - outer * INDEX(p.outputs[0].value * p.outputs[1].value * p.outputs[2].value);
  const INDEX start = outer * INDEX(p.inputs[0] * p.inputs[1] * p.inputs[2]);

  Wide results[WIDTH];
  Vector<i64, WIDTH> places;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) results[i] = GATHERING == Largest ? -__int_as_float(0x7f800000) : 0, places.at[i] = 0;
  bool is_first = true;
#pragma unroll 1
  for (int d = first[0]; d < end[0]; ++d) {
#pragma unroll 1
    for (int h = first[1]; h < end[1]; ++h) {
      const Entry plane = entries[d], row = entries[h];
#pragma unroll 3
      for (int w = first[2]; w < end[2]; ++w, is_first = false) {
        const Entry column = entries[w];
        const INDEX place = (plane.index * INDEX(p.inputs[1]) + row.index) * INDEX(p.inputs[2]) + column.index;
        const INDEX at = (start + place) * INDEX(p.inner.value) + inner;
        const Vector<T, WIDTH> values = p.x[at];
        if (GATHERING == Chosen) places = p.indices[at];
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
          const Wide value = cast<Wide>(values.at[i]);
          if (GATHERING == Sum) results[i] += value * (plane.weight * row.weight * column.weight);
          if (GATHERING == Chosen && places.at[i] == own) results[i] += value;
          if (GATHERING == Largest && (is_first || value > results[i] || value != value))
            results[i] = value, places.at[i] = place;
        }
      }
    }
  }
  Vector<T, WIDTH> narrowed;
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) narrowed.at[i] = cast<T>(GATHERING == Sum ? results[i] / divisor : results[i]);
  p.out[element] = narrowed;
  if (GATHERING == Largest && p.indices) p.indices[element] = places;
}
