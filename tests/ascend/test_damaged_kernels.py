"""Damaged files of TE's, from a user and in the cache."""

import itertools
import json

import pytest

import damaging
import ruda
from helpers import run_python


def loads(path):
    try:
        ruda.Kernel.from_te(path, device="ascend")
    except (ValueError, TypeError, MemoryError, ruda.DeviceError) as error:
        return not str(error).startswith("Kernel.from_te: ") and error
    return True


def test_a_wrong_description_loads_or_is_refused(scale):
    text = scale.read_bytes()
    whole = json.loads(text) | {"parameters": [0, 1], "workspace": {"size": [64]}}
    wrong = [json.dumps(value).encode() for value in damaging.of_json(whole)]
    outcomes = set()
    for contents in [*wrong, *damaging.of_bytes(text, 500), b"[" * 100_000]:
        scale.write_bytes(contents)
        outcomes.add(loads(scale))
    assert outcomes == {True, False}


def test_a_wrong_binary_loads_or_is_refused(scale):
    binary, outcomes = scale.with_suffix(".o"), set()
    for contents in damaging.of_bytes(binary.read_bytes(), 1000):
        binary.write_bytes(contents)
        outcomes.add(loads(scale))
    assert outcomes == {True, False}


@pytest.mark.full
def test_damaged_entries_of_the_cache_are_rebuilt(tmp_path):
    script = """
        import ruda
        for length in [8**power for power in range(1, 5)]:
            x = ruda.full(length, 3, "float32", "ascend")
            print([result.numpy()[-1].item() for result in (x + x, x * x, x - 1)])
    """
    good = run_python(script=script, RUDA_CACHE_DIR=tmp_path, RUDA_STRICT=1).stdout
    assert set(good.splitlines()) == {"[6.0, 9.0, 2.0]"}
    for turn, entry in enumerate(sorted(tmp_path.glob("ascend/*/*.json"))):
        file = entry.with_suffix(".o") if turn % 2 else entry
        file.write_bytes(next(itertools.islice(damaging.of_bytes(file.read_bytes(), 1000), turn, None)))
    assert run_python(script=script, RUDA_CACHE_DIR=tmp_path, RUDA_STRICT=1).stdout == good
