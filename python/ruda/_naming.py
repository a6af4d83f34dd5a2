"""A function's name on the errors of its checks and conversions, as the extension puts it on its own."""

import contextlib
import re
from collections.abc import Iterator

from numpy.exceptions import AxisError

from ruda._native import DeviceError, UnsupportedError

_REFUSALS = (AxisError, TypeError, ValueError, IndexError, MemoryError, DeviceError, UnsupportedError)


@contextlib.contextmanager
def named(function: str) -> Iterator[None]:
    """The outermost name wins. It is not for a user's callback, whose errors must stay as they are."""
    try:
        yield
    except _REFUSALS as error:
        kind = next(kind for kind in _REFUSALS if isinstance(error, kind))
        reason = re.sub(r"^\w+: ", "", str(error))
        raise kind(f"{function}: {reason}").with_traceback(error.__traceback__) from None
