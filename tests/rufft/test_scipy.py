"""The helpers, and SciPy running on rufft."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import rufft
from helpers import assert_same, place, random


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 0, (-1, 1)])
def test_shifts(device, name, axes):
    x = random((5, 4, 7), "complex64")
    assert_same(getattr(rufft, name)(place(x, device), axes), getattr(scipy.fft, name)(x, axes))


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 2, 9, 10])
def test_frequencies(device, name, n):
    ours, expected = getattr(rufft, name), getattr(scipy.fft, name)(n, 0.3)
    assert ours(n, 0.3).tolist() == expected.tolist()
    assert_same(ours(n, 0.3, device=device), expected)
    with pytest.raises(ValueError, match="n must be positive"):
        ours(0)


@pytest.mark.parametrize("real", [False, True])
def test_next_fast_len(real):
    for target in [*range(1500), 10**9 + 7, 10**15 + 1]:
        assert rufft.next_fast_len(target, real) == scipy.fft.next_fast_len(target, real)


def test_signal_processing_runs_on_the_backend_alone():
    x, taps = random((3, 1000), "float64"), random((1, 31), "float64")

    def results():
        signal = scipy.signal
        return signal.fftconvolve(x, taps), signal.hilbert(x), signal.welch(x)[1], signal.resample(x, 333, axis=1)

    with scipy.fft.set_backend(rufft, only=True):
        ours = results()
    for result, expected in zip(ours, results(), strict=True):
        np.testing.assert_allclose(result, expected, 0, 1e-12)


def test_the_rest_falls_through():
    x = random((8,), "float64")
    expected = scipy.fft.dct(x)
    with scipy.fft.set_backend(rufft):
        assert_same(scipy.fft.dct(x), expected)
        assert scipy.fft.fft(x.astype(np.longdouble)).dtype == np.clongdouble
        assert scipy.fft.rfft(x=[1, 2], overwrite_x=True, workers=2).tolist() == [3, -1]


def test_torch_in_torch_out(torch, torch_device):
    x = torch.randn(4, 50, device=torch_device)
    torch.testing.assert_close(rufft.irfft(rufft.rfft(x)), x)
