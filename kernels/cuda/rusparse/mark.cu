// Long rows of a product of two sparse matrices, a block to each. A bit for each column marks those that the row has,
// so an entry's place is the count of the marks before its own. The products of an entry are added in their order.
//
// The shared memory has two words for each 32 columns. A row has at most 2^20 products.
#include "rusparse/product.cuh"

// A thread's products in a batch, and a block's.
constexpr int kHeld = 4, kBatch = kHeld * kThreads;
constexpr int kClaims = 2048;

struct Product {
  // Negative past the last.
  int column;
  Sum value;
};

// Every thread visits every batch. Its products there are `kThreads` apart.
template <class Visit>
INLINE void for_each_batch(const Problem& p, i64 row, Visit visit) {
  __shared__ u32 ends[kThreads];
  __shared__ i64 shifts[kThreads];
  const i64 end = p.a.offsets[row + 1];
  for (i64 first = p.a.offsets[row]; first < end; first += kThreads) {
    const Index* bounds = first + threadIdx.x < end ? p.b.offsets + p.a.indices[first + threadIdx.x] : nullptr;
    const i64 start = bounds ? bounds[0] : 0;
    const u32 len = bounds ? bounds[1] - start : 0, before = sum_before<kThreads>(len);
    ends[threadIdx.x] = before + len, shifts[threadIdx.x] = start - before;
    __syncthreads();
    const u32 total = ends[kThreads - 1];
    for (u32 done = 0; done < total; done += kBatch) {
      Product products[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const u32 number = done + i * kThreads + threadIdx.x;
        int owner = 0;
#pragma unroll
        for (int step = kThreads / 2; step > 0; step /= 2) owner += ends[owner + step - 1] <= number ? step : 0;
        const i64 entry = shifts[owner] + number;
        products[i] = number < total ? Product{int(p.b.indices[entry]), p.a.values[first + owner] * p.b.values[entry]}
                                     : Product{-1};
      }
      visit(products);
    }
    __syncthreads();
  }
}

// Products whose places share a claim take turns, the earliest first. A later round's bids beat all those before.
INLINE void add_in_order(Product (&products)[kHeld], const u32 (&places)[kHeld], Sum* sums, u32* claims, u32& round) {
  for (bool is_waiting = true; __syncthreads_or(is_waiting);) {
    const u32 first_bid = ++round * kBatch + kBatch - 1 - threadIdx.x;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (products[i].column >= 0) atomicMax(claims + places[i] % kClaims, first_bid - i * kThreads);
    }
    __syncthreads();
    bool wins[kHeld];
    Sum earlier[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      wins[i] = products[i].column >= 0 && claims[places[i] % kClaims] == first_bid - i * kThreads;
      if (wins[i]) earlier[i] = sums[places[i]];
    }
    is_waiting = false;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (wins[i]) sums[places[i]] = earlier[i] + products[i].value, products[i].column = -1;
      is_waiting |= products[i].column >= 0;
    }
  }
}

__global__ __launch_bounds__(kThreads) void mark_rows(const __grid_constant__ Problem p) {
  extern __shared__ u32 marks[];
  const u32 words = (p.columns + 31) / 32;
  for (u32 word = threadIdx.x; word < words; word += kThreads) marks[word] = 0;
  await_previous_kernel();
  const i64 row = p.rows[blockIdx.x];
  for_each_batch(p, row, [&](const Product (&products)[kHeld]) {
#pragma unroll
    for (const Product& product : products) {
      if (product.column >= 0) atomicOr(marks + product.column / 32, 1u << product.column % 32);
    }
  });

  // An odd share keeps the threads on different banks.
  const u32 share = (words + kThreads - 1) / kThreads | 1, first = threadIdx.x * share, end = min(first + share, words);
  u32 own = 0;
  for (u32 word = first; word < end; ++word) own += __popc(marks[word]);
  u32 before = sum_before<kThreads>(own);
#if FILLS
  __shared__ u32 claims[kClaims];
  u32* ranks = marks + words;
  for (u32 word = first; word < end; ++word) ranks[word] = before, before += __popc(marks[word]);
  for (u32 claim = threadIdx.x; claim < kClaims; claim += kThreads) claims[claim] = 0;
  const i64 start = p.offsets[row], len = p.offsets[row + 1] - start;
  for (i64 place = threadIdx.x; place < len; place += kThreads) p.values[start + place] = {};
  __syncthreads();
  u32 round = 0;
  for_each_batch(p, row, [&](Product (&products)[kHeld]) {
    u32 places[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const u32 column = max(products[i].column, 0);
      places[i] = ranks[column / 32] + __popc(marks[column / 32] & ((1u << column % 32) - 1));
      if (products[i].column >= 0) p.indices[start + places[i]] = column;
    }
    add_in_order(products, places, p.values + start, claims, round);
  });
#else
  if (threadIdx.x == kThreads - 1) p.indices[row] = before + own;
#endif
}
