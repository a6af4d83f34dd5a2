"""Quantises the linear layers of a published language model to four bits, and reports its perplexity before and after.

pip install torch transformers
python examples/quantize_a_model.py [--model NAME_OR_FOLDER] [--text FILE] [--group-size 128] [--device cuda]
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import rublas

WINDOW = 512


class Int4Linear(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, layer: Any, group_size: int) -> None:
        super().__init__()
        # GPT-2's layers store the weight as [K, N].
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.packed, self.bias = rublas.quantize_int4(weight, group_size), layer.bias

    def forward(self, x: Any) -> Any:
        return rublas.int4_matmul(x, self.packed, self.bias)


def quantize(model: Any, group_size: int) -> list[rublas.Int4Weight]:
    """Leaves the output layer, which often shares its weight with the embedding."""
    weights = []
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer is not model.get_output_embeddings():
            model.set_submodule(name, replacement := Int4Linear(layer, group_size))
            weights.append(replacement.packed)
    return weights


def perplexity(model: Any, tokens: Any) -> float:
    windows = [window[None] for window in tokens.split(WINDOW) if len(window) > 1]
    total = sum(model(window, labels=window).loss.item() * (window.numel() - 1) for window in windows)
    return math.exp(total / sum(window.numel() - 1 for window in windows))


def main() -> None:
    parser = argparse.ArgumentParser(description="Perplexity before and after quantising to four bits.")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--text", type=Path, help="by default, a part of Python's language reference")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--group-size", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    text = options.text.read_text() if options.text else " ".join((topics["execmodel"] + topics["types"]).split())
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids[: options.tokens], device=options.device)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(options.device).eval()
    with torch.no_grad():
        print(f"float32: perplexity {perplexity(model, tokens):.2f} on {len(tokens)} tokens")
        weights = quantize(model, options.group_size)
        bits = 8 * sum(weight.nbytes for weight in weights) / sum(math.prod(weight.shape) for weight in weights)
        print(f"int4:    perplexity {perplexity(model, tokens):.2f}; {len(weights)} layers, {bits:.2f} bits a weight")


if __name__ == "__main__":
    main()
