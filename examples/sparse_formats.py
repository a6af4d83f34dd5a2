"""Builds the 2-D Laplacian, converts it from CSR to each format, and times `y = alpha * a @ x + beta * y`."""

import argparse
import time

import numpy as np

import ruda
import rusparse

ALPHA, BETA, REPEATS = 2.0, 0.5, 50


def laplacian(side: int, device: str) -> rusparse.Matrix:
    point = np.arange(side * side).reshape(side, side)
    first = np.concatenate([point[1:], point[:, 1:]], None)
    second = np.concatenate([point[:-1], point[:, :-1]], None)
    edges = rusparse.csr_matrix((np.ones(len(first)), (first, second)), (point.size, point.size), device=device)
    centres = rusparse.csr_matrix((np.full(point.size, 4.0), (point.ravel(), point.ravel())), device=device)
    result: rusparse.Matrix = centres - edges - edges.T
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    csr = laplacian(options.side, options.device)
    x, y = (ruda.ones(csr.shape[0], "float64", options.device) for _ in range(2))

    print(f"{'format':<7}{'m':>10}{'n':>10}{'nnz':>10}{'alpha':>7}{'beta':>7}{'GFLOP/s':>9}{'GB/s':>9}{'ms':>9}")
    for format in ("csr", "coo", "csc", "bsr", "ell", "hyb"):
        a = csr.asformat(format)
        # The first product compiles its kernel.
        rusparse.spmv(a, x, y, alpha=ALPHA, beta=BETA, out=y).numpy()
        start = time.perf_counter()
        for _ in range(REPEATS):
            rusparse.spmv(a, x, y, alpha=ALPHA, beta=BETA, out=y)
        ruda.synchronize(options.device)
        seconds = (time.perf_counter() - start) / REPEATS
        arrays = [getattr(a, name, None) for name in ("data", "indices", "indptr", "row", "col", "coo_data")]
        traffic = sum(array.nbytes for array in arrays if array is not None) + 3 * x.nbytes
        sizes = f"{format:<7}{a.shape[0]:>10}{a.shape[1]:>10}{a.nnz:>10}{ALPHA:>7}{BETA:>7}"
        print(f"{sizes}{2 * csr.nnz / seconds / 1e9:>9.2f}{traffic / seconds / 1e9:>9.1f}{seconds * 1e3:>9.3f}")


if __name__ == "__main__":
    main()
