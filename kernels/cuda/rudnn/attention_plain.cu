// The attention kernels that need no tensor core.
#include "rudnn/attention.cuh"

constexpr int kWarps = 4;

INLINE Wide warp_sum(Wide x) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) x += from_partner(x, bit);
  return x;
}

// Joins the parts of one query. They are [batches, heads, parts, queries], and each has its sums and then its `lse`.
__global__ __launch_bounds__(32 * kWarps) void attention_join(const __grid_constant__ Problem p, const Wide* partial) {
  const u32 query = blockIdx.x % p.queries, plane = blockIdx.x / p.queries;
  const u32 head = plane % p.heads, batch = plane / p.heads;
  const auto row = [&](int part) {
    return partial + ((i64(plane) * p.parts + part) * p.queries + query) * (p.value_depth + 2);
  };
  await_previous_kernel();
  Wide greatest = -kInfinity, total = 0;
  for (int part = lane_index(); part < p.parts; part += 32) greatest = max(greatest, row(part)[p.value_depth]);
  for (int bit = 1; bit < 32; bit *= 2) greatest = max(greatest, from_partner(greatest, bit));
  const auto weight = [&](int part) { return exp(row(part)[p.value_depth] - (greatest == -kInfinity ? 0 : greatest)); };
  for (int part = lane_index(); part < p.parts; part += 32) total += weight(part);
  total = warp_sum(total);
  if (p.lse.address && threadIdx.x == 0) *p.lse.at<Wide>(batch, head, query) = greatest + log(total);
  for (int column = threadIdx.x; column < p.value_depth; column += 32 * kWarps) {
    Wide sum = 0;
#pragma unroll 8
    for (int part = 0; part < p.parts; ++part) sum += weight(part) * row(part)[column];
    p.out.at<T>(batch, head, query)[column] = cast<T>(total == 0 ? 0 : sum / total);
  }
}

#ifdef INDEX_TYPE
INLINE Sequence sequence_of(const Problem& p, int token) {
  return Sequence(p, Sequence::find(p, token, [&](int sequence) { return Sequence::start(p, sequence); }));
}

// For any dtype and strides: a warp takes one head of one token, over one part of its keys.
__global__ __launch_bounds__(32 * kWarps) void attention_plain(const __grid_constant__ Problem p) {
  constexpr int kStep = 4;
  const i64 warp = i64(blockIdx.x) * kWarps + warp_index();
  const int head = warp % p.heads, part = warp / p.heads % p.parts, token = warp / p.heads / p.parts;
  if (token >= p.queries) return;
  await_previous_kernel();
  const Sequence sequence = sequence_of(p, token);
  const int last = sequence.last_key(token - sequence.first_query);
  const Steps steps = Steps{0, (max(last, -1) + kStep) / kStep}.part(part, p.parts);
  const auto element = [&](const T* row, const Heads& heads, int depth, int i) {
    const int column = 32 * i + lane_index();
    return column < depth ? cast<Wide>(row[column * heads.column_stride]) : 0;
  };
  Wide query[DEPTH / 32], sums[VALUE_DEPTH / 32] = {}, greatest = -kInfinity, total = 0;
#pragma unroll
  for (int i = 0; i < DEPTH / 32; ++i) query[i] = element(p.q.at<T>(0, head, token), p.q, p.depth, i) * Wide(p.scale);
  for (int first = steps.first * kStep; first < (steps.first + steps.count) * kStep; first += kStep) {
    Wide scores[kStep] = {}, values[kStep][VALUE_DEPTH / 32], next = greatest;
#pragma unroll
    for (int j = 0; j < kStep; ++j) {
      const auto row = [&](const Heads& cache) {
        return sequence.key_row(p, cache, head / p.group, min(first + j, last));
      };
#pragma unroll
      for (int i = 0; i < DEPTH / 32; ++i) scores[j] += query[i] * element(row(p.k), p.k, p.depth, i);
#pragma unroll
      for (int i = 0; i < VALUE_DEPTH / 32; ++i) values[j][i] = element(row(p.v), p.v, p.value_depth, i);
    }
#pragma unroll
    for (Wide& score : scores) next = max(next, score = warp_sum(score));
    const Wide base = next == -kInfinity ? 0 : next, factor = exp(greatest - base);
    greatest = next, total *= factor;
#pragma unroll
    for (Wide& sum : sums) sum *= factor;
#pragma unroll
    for (int j = 0; j < kStep; ++j) {
      if (first + j > last) break;
      const Wide weight = exp(scores[j] - base);
      total += weight;
#pragma unroll
      for (int i = 0; i < VALUE_DEPTH / 32; ++i) sums[i] += weight * values[j][i];
    }
  }
  const i64 place = token + part * p.part_stride;
  if (p.lse.address && lane_index() == 0) *p.lse.at<Wide>(0, head, place) = greatest + log(total);
#pragma unroll
  for (int i = 0; i < VALUE_DEPTH / 32; ++i) {
    const int column = 32 * i + lane_index();
    if (column < p.value_depth) p.out.at<Out>(0, head, place)[column] = cast<Out>(total == 0 ? 0 : sums[i] / total);
  }
}

struct Faults {
  Reporter offset, length, page;
};

// Reports what is wrong with a sequence's entries, and returns whether this thread found them right.
INLINE bool check(const Problem& p, const Faults& faults, int sequence, bool with_pages) {
  const auto read = [](u64 array, i64 index) -> i64 { return reinterpret_cast<const INDEX_TYPE*>(array)[index]; };
  const i64 start = p.pages.offsets ? read(p.pages.offsets, sequence) : sequence;
  const i64 end = p.pages.offsets ? read(p.pages.offsets, sequence + 1) : sequence + 1;
  const i64 length = read(p.pages.lengths, sequence);
  const auto refuse = [](const Reporter& reporter, i64 value, i64 bound) {
    return reporter.report(value, bound), false;
  };
  if (sequence == 0 ? start != 0 : start < 0) return refuse(faults.offset, start, p.queries);
  if (end < start || end > p.queries || (sequence == p.pages.sequences - 1 && end < p.queries))
    return refuse(faults.offset, end, p.queries);
  if (length < end - start || length > p.pages.capacity) return refuse(faults.length, length, p.pages.capacity);
  bool is_right = true;
  for (i64 i = threadIdx.x; with_pages && i * i64(p.pages.size.value) < length; i += blockDim.x) {
    const i64 page = read(p.pages.table, sequence * p.pages.table_strides[0] + i * p.pages.table_strides[1]);
    if (page < 0 || page >= p.pages.count) is_right = refuse(faults.page, page, p.pages.count);
  }
  return is_right;
}

// A block checks one sequence.
__global__ __launch_bounds__(32 * kWarps) void check_pages(const __grid_constant__ Problem p,
                                                           const __grid_constant__ Faults faults) {
  await_previous_kernel();
  check(p, faults, blockIdx.x, true);
}

// A block copies one token's `q` and `out` to the caches, unless its place there is in doubt.
__global__ __launch_bounds__(32 * kWarps) void append(const __grid_constant__ Problem p,
                                                      const __grid_constant__ Faults faults) {
  await_previous_kernel();
  const int token = blockIdx.x;
  const Sequence sequence = sequence_of(p, token);
  const int query = token - sequence.first_query, key = query + sequence.high;
  if (query < 0 || query >= sequence.queries || !check(p, faults, sequence.batch, false)) return;
  const i64 entry =
      sequence.batch * p.pages.table_strides[0] + p.pages.size.quotient(u32(key)) * p.pages.table_strides[1];
  if (u64(reinterpret_cast<const INDEX_TYPE*>(p.pages.table)[entry]) >= u64(p.pages.count)) return;
  const auto copy = [&](const Heads& cache, const Heads& source, u32 depth) {
    for (u32 i = threadIdx.x; i < p.heads * depth; i += 32 * kWarps) {
      sequence.key_row(p, cache, i / depth, key)[i % depth * cache.column_stride] =
          source.at<T>(0, i / depth, token)[i % depth * source.column_stride];
    }
  };
  copy(p.k, p.q, p.depth);
  copy(p.v, p.out, p.value_depth);
}
#endif
