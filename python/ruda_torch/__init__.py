"""PyTorch on Ruda: the `ruda` device, custom operators on ordinary tensors, and a backend for `torch.distributed`.

Importing this changes nothing in torch but to add those operators and that backend. Only `enable` adds the device.
"""

from ruda_torch import _distributed, ops
from ruda_torch._device import enable
from ruda_torch._int4 import Int4Linear, quantize_int4
from ruda_torch._round_trip import fallbacks

__all__ = ["Int4Linear", "enable", "fallbacks", "ops", "quantize_int4"]

_distributed.register()
