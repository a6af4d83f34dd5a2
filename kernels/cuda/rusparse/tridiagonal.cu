// Tridiagonal systems, a thread to each, by the elimination of crates/rusparse/src/cpu/tridiagonal.rs.
#include "ruda/fault.cuh"
#include "rusparse/sparse.cuh"

struct Problem {
  Sum* work;
  i64 systems, side;
  Reporter singular;
};

struct Row {
  Sum first, second, third, b;
};

__global__ __launch_bounds__(kThreads) void eliminate(const __grid_constant__ Problem p) {
  const i64 system = thread_number(), step = p.systems, plane = p.side * step;
  if (system >= p.systems) return;
  await_previous_kernel();
  Sum *lower = p.work + system, *diagonal = lower + plane, *upper = diagonal + plane, *b = upper + plane;
  const auto below = [&](i64 at) {
    return at + step < plane ? Row{lower[at], diagonal[at + step], upper[at + step], b[at + step]} : Row{};
  };
  Row current = {diagonal[0], upper[0], {}, b[0]}, next = below(0);
  for (i64 at = 0; at < plane; at += step) {
    const bool swaps = size_of(next.first) > size_of(current.first);
    const Row pivot = swaps ? next : current, other = swaps ? current : next;
    if (size_of(pivot.first) == 0) return p.singular.report(system, at / step);
    next = below(at + step);
    diagonal[at] = pivot.first, upper[at] = pivot.second, lower[at] = pivot.third, b[at] = pivot.b;
    const Sum factor = over(other.first, pivot.first);
    current = {
        other.second - factor * pivot.second, other.third - factor * pivot.third, {}, other.b - factor * pivot.b};
  }
  Sum later = {}, latest = {};
  for (i64 at = plane - step; at >= 0; at -= step) {
    b[at] = over(b[at] - upper[at] * later - lower[at] * latest, diagonal[at]);
    latest = later, later = b[at];
  }
}
