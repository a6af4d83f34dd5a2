"""Seeded damage to files."""

import copy

import numpy as np

VALUES = [None, True, 0, -1, 1, 2, 3, 1.5, 2**31, 2**32, 2**40, 2**63 - 1, 2**63, 2**64 - 1, 2**64, "", "\0", "int8"]
VALUES += [[], {}, [0], [1] * 33, [2**62, 2**62], [[]], {"start": 9, "end": 0}]


def of_bytes(contents, count):
    """So many copies, each cut short or with a few bytes or words changed. Headers and tables are near the ends."""
    generator = np.random.default_rng(len(contents))
    for _ in range(count):
        damaged = bytearray(contents)
        for _ in range(generator.integers(1, 4)):
            place = int(generator.beta(0.5, 0.5) * len(contents)) % len(contents)
            patch = [generator.bytes(1), b"\0", b"\xff", b"\xff" * 8, b"\xff" * 7 + b"\x7f"][generator.integers(5)]
            place -= place % len(patch)
            damaged[place : place + len(patch)] = patch
        damaged = damaged[: generator.integers(len(contents))] if generator.random() < 0.1 else damaged
        if damaged != contents:
            yield bytes(damaged)


def of_json(value):
    """Every copy with one part, at any depth, left out or replaced."""
    yield from VALUES
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        without = copy.copy(value)
        del without[key]
        yield without
        for part in of_json(value[key]):
            changed = copy.copy(value)
            changed[key] = part
            yield changed
