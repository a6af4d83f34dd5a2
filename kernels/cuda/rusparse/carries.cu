// Adds to each row what the tiles after its first have summed of it.
#include "rusparse/sparse.cuh"

struct Problem {
  Sum* out;
  const Sum* carries;
  // -1 for a tile that carries nothing.
  const i64* rows;
  i64 tiles, width;
};

__global__ __launch_bounds__(kThreads) void add_carries(const __grid_constant__ Problem p) {
  const i64 tile = 1 + thread_number() / p.width, column = thread_number() % p.width;
  await_previous_kernel();
  const i64 row = tile < p.tiles ? p.rows[tile] : -1;
  const auto is_beyond = [&](i64 later) { return later >= p.tiles || p.rows[later] != row; };
  i64 count = 0;
  if (row >= 0 && p.rows[tile - 1] != row) {
    for (count = 1; !is_beyond(tile + count);) count *= 2;
    count = first_where(tile + count / 2 + 1, tile + count, is_beyond) - tile;
  }
  const Sum sum = sum_run<32>(p.carries, tile * p.width + column, count, p.width);
  if (count > 0) p.out[row * p.width + column] = p.out[row * p.width + column] + sum;
}
