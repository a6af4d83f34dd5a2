"""Warnings that point at the user's line."""

import sys
import warnings
from types import FrameType

from ruda._native import HostFallbackWarning

PACKAGES = ("ruda", "rublas", "ruprim")


def warn_of_fallback(message: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__package__") in PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HostFallbackWarning, stacklevel=level)
