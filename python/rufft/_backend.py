"""What `scipy.fft.set_backend(rufft)` calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rufft import _transforms

# Long doubles and objects are left to SciPy.
DTYPE_CODES = "?" + np.typecodes["AllInteger"] + "efdFD"


def dispatch(method: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    ours, options = getattr(_transforms, method.__name__, None), dict(options)
    if ours is None or options.pop("plan", None) is not None:
        return NotImplemented
    x = arguments[0] if arguments else options.pop("x")
    if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack__"):
        x = np.asarray(x)
        if x.dtype.char not in DTYPE_CODES:
            return NotImplemented
    return ours(x, *arguments[1:], **options)
