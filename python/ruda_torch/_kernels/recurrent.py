"""The cells of LSTM and GRU, which torch asks every accelerator for and has no CPU kernels of."""

from typing import Any

import torch

from ruda_torch._kernels.table import Tensor, composite


def _gates(sums: Tensor, bias: Tensor, count: int) -> Any:
    return (sums if bias is None else sums + bias).chunk(count, 1)


@composite("_thnn_fused_lstm_cell")
def lstm(from_input: Tensor, from_hidden: Tensor, cell: Tensor, bias: Tensor = None, other: Tensor = None) -> Any:
    enter, forget, news, show = _gates(from_input + from_hidden, None if bias is None else bias + other, 4)
    cell = torch.addcmul(forget.sigmoid() * cell, enter.sigmoid(), news.tanh())
    return show.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


@composite("_thnn_fused_gru_cell")
def gru(from_input: Tensor, from_hidden: Tensor, hidden: Tensor, bias: Tensor = None, other: Tensor = None) -> Any:
    inputs, hiddens = _gates(from_input, bias, 3), _gates(from_hidden, other, 3)
    reset, keep = ((inputs[gate] + hiddens[gate]).sigmoid() for gate in (0, 1))
    news = torch.addcmul(inputs[2], reset, hiddens[2]).tanh()
    return torch.addcmul(news, keep, hidden - news), hidden.new_empty(0)
