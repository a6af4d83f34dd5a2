"""Warnings that point at the user's line."""

import sys
import warnings
from types import FrameType

from ruda._native import HostFallbackWarning

LIBRARIES = ("ruda", "rublas", "ruccl", "rudnn", "rufft", "ruprim", "rurand", "rusparse", "rutensor")
# The last has the frame of a decorator.
PASSED_OVER = (*LIBRARIES, "contextlib")


def warn_of_fallback(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HostFallbackWarning, stacklevel=level)
