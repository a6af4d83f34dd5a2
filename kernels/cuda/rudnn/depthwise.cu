// Convolutions whose groups have few channels, on the ordinary cores. A thread takes WIDTH channels, which are dense
// and aligned if there are several, and RUN results along the width.
//
// Macros: TYPE, ACTIVATION, WIDTH, RUN, INDEX; DENSE_WEIGHTS, if a thread's weights at a tap are dense and aligned too;
// and if RUN is not 1, the width's TAPS, STRIDE and DILATION.
#include "ruda/activations.cuh"
#include "ruda/nest.cuh"
using namespace ruda;

using T = TYPE;
using Wide = Either<is_same<T, f64>, f64, f32>;
using Channels = Vector<T, WIDTH>;

struct Images {
  T* first;
  i64 image_stride, channel_stride, strides[3];
};

// `Arguments` in crates/rudnn/src/cuda/depthwise.rs.
struct Problem {
  Images x, out;
  void* weight;
  // From one feature to the next, one of a group's channels, and one tap in row-major order.
  i64 feature_stride, channel_stride, tap_stride;
  const T* bias;
  u64 count;
  Divisor group_features;
  i64 group_channels, images, parts;
  i64 lens[3], outputs[3], taps[3], strides[3], dilations[3], before[3];

  INLINE i64 input(int axis, i64 output, i64 tap) const {
    return output * strides[axis] + tap * dilations[axis] - before[axis];
  }
  INLINE bool holds(int axis, i64 input) const { return u64(input) < u64(lens[axis]); }
  INLINE i64 first_channel(u32 feature) const { return group_features.quotient(feature) * group_channels; }
};

INLINE Channels read(const T* source, bool is_inside = true) {
  return is_inside ? *reinterpret_cast<const Channels*>(source) : Channels{};
}

INLINE void add_products(Wide (&sums)[WIDTH], Channels a, Channels b) {
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) sums[i] = fma(cast<Wide>(a.at[i]), cast<Wide>(b.at[i]), sums[i]);
}

// The nest gives an image, a feature, a depth, a height and a width.
__global__ __launch_bounds__(128) void depthwise(const __grid_constant__ Problem p, const Nest<5, 5> nest) {
  const INDEX index = INDEX(blockIdx.x) * 128 + threadIdx.x;
  if (index >= INDEX(p.count)) return;
  const auto place = nest.locate(index);
  const i64 image = place.at[0], feature = place.at[1], first = p.input(2, place.at[4], 0);
  await_previous_kernel();
  Wide sums[RUN][WIDTH] = {};
  for (int channel = 0; channel < int(p.group_channels); ++channel) {
    const T* plane = p.x.first + image * p.x.image_stride + (p.first_channel(feature) + channel) * p.x.channel_stride;
    const T* weights = static_cast<const T*>(p.weight) + channel * p.channel_stride + feature * p.feature_stride;
    const auto weight_at = [&](int w) {
      return load_run<WIDTH, DENSE_WEIGHTS>(weights + w * p.tap_stride, p.feature_stride, WIDTH);
    };
    for (int d = 0; d < int(p.taps[0]); ++d) {
      for (int h = 0; h < int(p.taps[1]); ++h, weights += p.taps[2] * p.tap_stride) {
        const i64 depth = p.input(0, place.at[2], d), height = p.input(1, place.at[3], h);
        if (!p.holds(0, depth) || !p.holds(1, height)) continue;
        const T* row = plane + depth * p.x.strides[0] + height * p.x.strides[1] + first * p.x.strides[2];
        const auto input = [&](i64 step) { return read(row + step * p.x.strides[2], p.holds(2, first + step)); };
#if RUN > 1
        Channels inputs[(RUN - 1) * STRIDE + (TAPS - 1) * DILATION + 1];
#pragma unroll
        for (int step = 0; step < sizeof(inputs) / sizeof(Channels); ++step) inputs[step] = input(step);
#pragma unroll
        for (int w = 0; w < TAPS; ++w) {
          const Channels weight = weight_at(w);
#pragma unroll
          for (int own = 0; own < RUN; ++own) add_products(sums[own], inputs[own * STRIDE + w * DILATION], weight);
        }
#else
        for (int w = 0; w < int(p.taps[2]); ++w) add_products(sums[0], input(w * p.dilations[2]), weight_at(w));
#endif
      }
    }
  }
  const Channels bias = read(p.bias + feature, p.bias);
  T* target = p.out.first + image * p.out.image_stride + feature * p.out.channel_stride;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) target += place.at[2 + axis] * p.out.strides[axis];
#pragma unroll
  for (int own = 0; own < RUN; ++own) {
    Channels results;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) results.at[i] = cast<T>(ACTIVATION(sums[own][i] + cast<Wide>(bias.at[i])));
    if (place.at[4] + own < p.outputs[2]) *reinterpret_cast<Channels*>(target + own * p.out.strides[2]) = results;
  }
}

// Sums some weights' gradients over one part of the rows of `out`. The nest gives a feature, a channel and three taps.
__global__ __launch_bounds__(128) void depthwise_gradient(const __grid_constant__ Problem p, const Nest<5, 5> nest) {
  const u64 index = u64(blockIdx.x) * 128 + threadIdx.x, part = index / p.count;
  if (part >= p.parts) return;
  const auto place = nest.locate(INDEX(index - part * p.count));
  const i64 feature = place.at[0], rows = p.images * p.outputs[0] * p.outputs[1];
  const T* channel = p.x.first + (p.first_channel(feature) + place.at[1]) * p.x.channel_stride;
  await_previous_kernel();
  Wide sums[WIDTH] = {};
  for (i64 row = part; row < rows; row += p.parts) {
    const i64 h = row % p.outputs[1], d = row / p.outputs[1] % p.outputs[0], image = row / p.outputs[1] / p.outputs[0];
    const i64 depth = p.input(0, d, place.at[2]), height = p.input(1, h, place.at[3]);
    if (!p.holds(0, depth) || !p.holds(1, height)) continue;
    const T* inputs = channel + image * p.x.image_stride + depth * p.x.strides[0] + height * p.x.strides[1];
    const T* gradients = p.out.first + image * p.out.image_stride + feature * p.out.channel_stride +
                         d * p.out.strides[0] + h * p.out.strides[1];
#pragma unroll 4
    for (i64 w = 0; w < p.outputs[2]; ++w) {
      const i64 width = p.input(2, w, place.at[4]);
      add_products(sums, read(inputs + width * p.x.strides[2], p.holds(2, width)),
                   read(gradients + w * p.out.strides[2]));
    }
  }
#pragma unroll
  for (int i = 0; i < WIDTH; ++i) static_cast<Wide*>(p.weight)[index * WIDTH + i] = sums[i];
}
