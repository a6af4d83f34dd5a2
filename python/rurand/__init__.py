"""Random numbers from Philox4x32-10. A seed gives the same stream on every device, and at every thread count."""

from rurand import kernel
from rurand._generator import Generator

__all__ = ["Generator", "kernel"]
