"""What SciPy's solvers ask of a matrix or a preconditioner."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import ruda
from ruda._naming import named
from ruda._types import Array, Transpose


class Operator:
    """Its methods take and give NumPy arrays, whatever its device."""

    @property
    def device(self) -> ruda.Device:
        raise NotImplementedError

    def _apply(self, x: ruda.Tensor, trans: Transpose) -> ruda.Tensor:
        raise NotImplementedError

    @named("matvec")
    def matvec(self, x: Array) -> NDArray[Any]:
        """For SciPy: the operator applied to a NumPy vector or matrix, which goes to the device and back."""
        return self._apply(ruda.asarray(np.asarray(x), device=self.device), "N").numpy()

    @named("rmatvec")
    def rmatvec(self, x: Array) -> NDArray[Any]:
        """The same, with the conjugate transpose."""
        return self._apply(ruda.asarray(np.asarray(x), device=self.device), "C").numpy()

    matmat, rmatmat = matvec, rmatvec
