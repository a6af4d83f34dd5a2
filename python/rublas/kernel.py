"""The kernel layer: plans that launch into your buffers and allocate nothing."""

from ruda._native import GroupedMatmul, Int4Matmul, Matmul, MatmulConfig

__all__ = ["GroupedMatmul", "Int4Matmul", "Matmul", "MatmulConfig"]
