"""The device's generator."""

import struct
from typing import Any

import torch

import ruda
import rurand

# A state, format 1: this number, the seed, the key and the counter's two halves, each in 64 little-endian bits.
STATE_FORMAT = 1
STATE = struct.Struct("<5Q")

_generator = rurand.Generator(0)
_seed = 0


def start(device: ruda.Device) -> None:
    global _generator
    _generator = rurand.Generator(0, device)
    seed(torch.initial_seed())


def seed(seed: int) -> None:
    global _seed
    _seed = int(seed) % 2**64
    _generator.state = rurand.Generator(_seed).state


def initial_seed() -> int:
    return _seed


def get_state(device: object = None) -> Any:
    state = _generator.state
    high, low = divmod(state["counter"], 2**64)
    return torch.frombuffer(bytearray(STATE.pack(STATE_FORMAT, _seed, state["key"], low, high)), dtype=torch.uint8)


def set_state(new_state: Any, device: object = None) -> None:
    global _seed
    raw = new_state.cpu().numpy().tobytes()
    if len(raw) != STATE.size or STATE.unpack(raw)[0] != STATE_FORMAT:
        raise RuntimeError("this is not a state of the ruda device's generator, or is from a later release")
    _, _seed, key, low, high = STATE.unpack(raw)
    _generator.state = {**_generator.state, "key": key, "counter": high << 64 | low}


def source(theirs: Any = None) -> rurand.Generator:
    """torch can make no generator for this device, so one of the CPU's seeds each draw that it is given to."""
    if theirs is None:
        return _generator
    return rurand.Generator(
        int(torch.randint(2**63 - 1, (), generator=theirs, device=theirs.device)), _generator.device
    )
