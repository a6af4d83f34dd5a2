"""`ruda op`."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from helpers import run_python
from operators import needs_tvm
from ruda._cli import main

pytestmark = needs_tvm
OLD = Path(__file__).parent / "cann/of_2019.py"


@pytest.fixture
def op(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def command(text, *more):
        status, printed = main(["op", *text.split(), *more]), capsys.readouterr()
        return status, printed.out + printed.err

    return command


def test_a_new_project_passes_its_test_and_registers_its_operator(op, tmp_path, monkeypatch):
    assert op("new leaky")[0] == 0
    assert "exists already" in op("new leaky")[1]
    assert " passed" in run_python("-m", "pytest", "-q", "leaky").stdout
    assert "float16[2, 3]" in op("run leaky/leaky.py:leaky -i 2x3:float16 -a slope=0.5")[1]

    installed = tmp_path / "leaky/leaky-0.1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: leaky\nVersion: 0.1.0\n")
    (installed / "entry_points.txt").write_text("[ruda.operators]\nleaky = leaky:leaky\nbroken = nowhere:f\n")
    monkeypatch.syspath_prepend(tmp_path / "leaky")
    status, text = op("list")
    assert status == 0
    assert all(
        line in text
        for line in ("sign(x)  [built in]", "leaky(x, *, slope=0.25)  [leaky]", "broken = nowhere:f cannot")
    )
    assert op("run leaky -i 4:float32")[0] == 0


def test_run_compares_with_a_tolerance_and_a_fraction(op):
    x = np.arange(-5, 5, dtype="float16").reshape(2, 5)
    x.tofile("x.bin")
    np.save("x.npy", x)
    np.sign(x).tofile("right.bin")
    np.save("wrong.npy", np.sign(x) + np.float16([[0, 0, 0.1, 0, 0], [0, 0, 0, 0, 3]]))
    assert op("run sign -i x.bin:2x5:float16 -e right.bin -o y.npy")[0] == 0
    assert op("run sign -i x.npy -e y.npy -o y.bin")[0] == 0
    assert Path("y.bin").read_bytes() == Path("right.bin").read_bytes()
    status, text = op("run sign -i x.npy -e wrong.npy")
    assert (status, "FAIL: 2 of 10 elements differ" in text) == (1, True)
    assert text.index("at [1, 4]: 1.0, expected 4.0, off by 3") < text.index("at [0, 2]")
    assert [
        op(f"run sign -i x.npy -e wrong.npy {flags}")[0] for flags in ("--atol 0.2", "--atol 0.2 --fraction 0.1")
    ] == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run sign -i x.bin:3x5:float16", "x.bin has 20 bytes, and float16[3, 5] needs 30"),
        ("run sign -i 3:int32 -e x.bin", "x.bin has 20 bytes, and int32[3] needs 12"),
        ("run sign -i x.bin", "needs its shape and dtype"),
        ("run sign -i x.npy", "x.npy is not a whole .npy file"),
        ("run sign -i none.npy", "No such file"),
        ("run sign -i 3:float9", "float9"),
        ("run sign -i 3:int8 -o a -o b", "1 result(s), and --output was given 2 times"),
        ("run sign -i 3:int8 -a slope", "NAME=VALUE"),
        ("run sign -i 3:int8 --fraction 2", "from 0 to 1"),
        ("run sine -i 3:int8", "there is no operator sine"),
        ("run x.rudaop", "cannot read x.rudaop"),
        (f"build {OLD}:sign", "give its arguments"),
        ("build sign -i 3:float64 --target Ascend310", "there is no float64"),
        ("new 2fast", "cannot name an operator"),
    ],
)
def test_mistakes(op, text, message):
    for name in ("x.bin", "x.npy"):
        Path(name).write_bytes(bytes(20))
    status, printed = op(text)
    assert (status, message in printed) == (2, True), printed


def test_build_for_the_host_and_run_the_file(op):
    assert op("build reduction -i 2x3:float32 -a axis=1 -a operation=ASUM -o built")[0] == 0
    np.float32([1, -2, 3, 4, 5, -6]).tofile("x.bin")
    assert op("run built/reduction.rudaop -i x.bin -o y.npy")[0] == 0
    assert np.load("y.npy").tolist() == [6, 15]


def test_build_for_ascend_writes_kernel_meta(op, npu):
    assert op(f"build {OLD}:reduction --target ascend --args", "(2, 3, 4), 'float16', 1, 'SUM', 2")[0] == 0
    assert sorted(os.listdir("kernel_meta")) == ["Reduction.json", "Reduction.o", "Reduction.rudaop"]
    assert json.loads(Path("kernel_meta/Reduction.json").read_text())["kernelName"] == "Reduction__kernel0"
    np.ones(24, "float16").tofile("x.bin")
    assert "[24., 24.]" in op("run kernel_meta/Reduction.rudaop -i x.bin")[1]
