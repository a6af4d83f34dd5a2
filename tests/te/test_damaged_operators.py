"""A damaged `.rudaop` file is refused. So is a wrong one with a true checksum, as far as it is not machine code."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import damaging
import ruda
from ruda import te
from ruda._native.te import pack

FILE = (Path(__file__).parent / "reduction.rudaop").read_bytes()
REFUSALS = (ValueError, TypeError, IndexError, MemoryError, ruda.UnsupportedError)


def array(name, shape, dtype="float32", **rest):
    return {"name": name, "shape": shape, "dtype": dtype, **rest}


OF_LIBRARY_CALLS = {
    "name": "ranks",
    "target": "x86-64",
    "gives_tuple": False,
    "inputs": [array("x", [2, 3])],
    "outputs": [array("order", [4, 2], "int64")],
    "temporaries": [array("gram", [2, 2]), array("both", [4, 2]), array("table", [2], "int64", values=[1, 0])],
    "steps": [
        {"kind": "matmul", "reads": [0, 0], "writes": [2], "transposed": [False, True]},
        {"kind": "concatenate", "reads": [2, 2], "writes": [3], "axis": 0},
        {"kind": "argsort", "reads": [3], "writes": [1], "axis": 1, "descending": False},
        {"kind": "check_indices", "reads": [4], "writes": [], "bound": 2},
    ],
}


def runs(manifest, binaries=b""):
    try:
        te.BuiltOperator(pack(json.dumps(manifest), binaries))(np.ones((2, 3), "float32"))
    except REFUSALS:
        return False
    return True


def test_any_damage_is_noticed():
    for contents in damaging.of_bytes(FILE, 2000):
        with pytest.raises(ValueError, match=r"damaged|not a built operator|format"):
            te.BuiltOperator(contents)


def test_a_wrong_manifest_runs_or_is_refused():
    assert runs(OF_LIBRARY_CALLS)
    assert {runs(manifest) for manifest in damaging.of_json(OF_LIBRARY_CALLS)} == {True, False}


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the file is for x86-64")
def test_a_wrong_binary_links_or_is_refused():
    _, text, binaries = FILE.split(b"\n", 2)
    # With no tasks, the code is linked and never entered.
    manifest = json.loads(text)
    manifest["steps"] = [step | {"tasks": 0} for step in manifest["steps"]]
    assert {runs(manifest, damaged) for damaged in damaging.of_bytes(binaries, 5000)} == {True, False}
