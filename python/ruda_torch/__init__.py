"""PyTorch on Ruda: the `ruda` device, custom operators, and backends for `torch.compile` and `torch.distributed`.

Importing this changes nothing in torch but to add those operators and backends. Only `enable` adds the device.
"""

from ruda_torch import _distributed, ops
from ruda_torch._compile import left_to_torch
from ruda_torch._compile.segment import profile
from ruda_torch._device import enable
from ruda_torch._int4 import Int4Linear, quantize_int4
from ruda_torch._round_trip import fallbacks

__all__ = ["Int4Linear", "enable", "fallbacks", "left_to_torch", "ops", "profile", "quantize_int4"]

_distributed.register()
