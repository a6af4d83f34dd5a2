//! What the `rublas` package calls.

mod int4;
mod matrix;
mod plan;
mod product;
mod vector;

pub(crate) use int4::{PyInt4Weight, int4_matmul, quantize_int4};
pub(crate) use matrix::{gemv, ger, rank_k, symm, triangular_call};
pub(crate) use plan::{PyGroupedMatmul, PyInt4Matmul, PyMatmul, PyMatmulConfig};
pub(crate) use product::{gemm, grouped_matmul, linear, matmul};
pub(crate) use vector::{asum, axpy, cross, dot, iamax, nrm2, rot, scal, swap, vdot};
