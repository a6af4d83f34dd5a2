// Images as a matrix, with a row for each window and a column for each channel of each tap.
#pragma once
#include "ruda/nest.cuh"

namespace ruda {

// A depth, a height and a width, and what is left of an index beyond or within those.
struct Place {
  int at[3], rest;
};

// `WindowArguments` in crates/rublas/src/cuda/gemm/windowed.rs.
struct Windows {
#ifdef WINDOW_RANK
  static constexpr int kFirstAxis = 3 - WINDOW_RANK;
#else
  static constexpr int kFirstAxis = 0;
#endif
  Divisor outputs[3], taps[3], padded_channels;
  i64 image_step, steps[3], tap_steps[3];
  int lens[3], strides[3], dilations[3], before[3], channels;

  INLINE static Place split(u32 index, const Divisor (&sides)[3], const int (&scales)[3]) {
    Place place = {};
#pragma unroll
    for (int axis = 2; axis >= kFirstAxis; --axis) {
      place.at[axis] = sides[axis].remainder(index) * scales[axis];
      index = sides[axis].quotient(index);
    }
    place.rest = index;
    return place;
  }

  // Where a row's window starts, and its image.
  INLINE Place corner(u32 row) const {
    Place place = split(row, outputs, strides);
#pragma unroll
    for (int axis = kFirstAxis; axis < 3; ++axis) place.at[axis] -= before[axis];
    return place;
  }

  // Where a column's tap is in a window, and its channel.
  INLINE Place tap(u32 column) const {
    Place place = split(padded_channels.quotient(column), taps, dilations);
    place.rest = padded_channels.remainder(column);
    return place;
  }

  INLINE i64 offset(u32 row, u32 column, bool& inside) const {
    const Place first = corner(row), within = tap(column);
    i64 of_corner = first.rest * image_step, of_tap = within.rest;
#pragma unroll
    for (int axis = kFirstAxis; axis < 3; ++axis) {
      inside &= u32(first.at[axis] + within.at[axis]) < u32(lens[axis]);
      of_corner += first.at[axis] * steps[axis], of_tap += within.at[axis] * tap_steps[axis];
    }
    return of_corner + of_tap;
  }
};

}  // namespace ruda
