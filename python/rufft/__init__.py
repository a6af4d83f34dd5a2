"""Fourier transforms of any length, with the names, arguments and results of `scipy.fft`.

They take NumPy arrays, torch and CuPy tensors and `ruda.Tensor`, on any device. `scipy.fft.set_backend(rufft)` sends
SciPy's own calls here.
"""

from rufft import _backend, kernel
from rufft._frequencies import fftfreq, fftshift, ifftshift, next_fast_len, rfftfreq
from rufft._transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    hfft2,
    hfftn,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    ihfft2,
    ihfftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "kernel",
    "next_fast_len",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

__ua_domain__ = "numpy.scipy.fft"
__ua_function__ = _backend.dispatch
