// Copies several contiguous arrays, each into its own columns of the rows of one.
//
// Macros: BYTES, of a word that tiles every row and is aligned in all of them; INDEX.
#include "ruda/nest.cuh"
using namespace ruda;

using Word = Bytes<BYTES>;
constexpr int kThreads = 256, kUnroll = BYTES < 8 ? 8 : 4, kPieces = 16;

struct Piece {
  const Word* source;
  Word* target;
  u64 words, first_block;
  Divisor row;
};

struct Problem {
  u64 pitch, count;
  Piece pieces[kPieces];
};

__global__ __launch_bounds__(kThreads) void concatenate(const __grid_constant__ Problem p) {
  int own = 0;
  while (own + 1 < int(p.count) && p.pieces[own + 1].first_block <= blockIdx.x) ++own;
  const Piece& piece = p.pieces[own];
  const INDEX first = INDEX(blockIdx.x - piece.first_block) * kThreads * kUnroll + threadIdx.x, end = piece.words;
  await_previous_kernel();
  Word words[kUnroll];
#pragma unroll
  for (int turn = 0; turn < kUnroll; ++turn) words[turn] = piece.source[min(first + turn * kThreads, end - 1)];
#pragma unroll
  for (int turn = 0; turn < kUnroll; ++turn) {
    const INDEX word = first + turn * kThreads;
    if (word < end) piece.target[piece.row.quotient(word) * p.pitch + piece.row.remainder(word)] = words[turn];
  }
}
