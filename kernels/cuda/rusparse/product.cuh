// What the kernels for a product of two sparse matrices share. Each runs twice over some rows of `a`: to write the
// lengths of the product's rows, and with FILLS, their entries.
#pragma once
#include "rusparse/sparse.cuh"

struct Matrix {
  const Index *offsets, *indices;
  const Sum* values;
};

struct Problem {
  Matrix a, b;
  const i64* rows;
  const Index* offsets;
  // Or the lengths.
  Index* indices;
  Sum* values;
  i64 count, columns;
};
