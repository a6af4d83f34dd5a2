"""The `ruda` command, and the package as it is installed."""

import json
import re
from pathlib import Path

import pytest

import ruda
from helpers import run_python
from ruda import _bench

ROOT = Path(__file__).parent.parent


def command(*arguments, **options):
    return run_python("-m", "ruda", *arguments, **options)


def test_info_lists_devices_and_explains_missing_backends():
    text = command("info").stdout
    for device in ruda.devices():
        assert f"{device}: {device.name}" in text
        assert f"instruction set: {device.capabilities[-1]}" in text
    assert ("cuda: unavailable: " in text) == ("cuda:0" not in ruda.devices())


def test_bench_prints_writes_and_draws(tmp_path):
    figures, picture = tmp_path / "figures.json", tmp_path / "ratios.png"
    text = command(
        "bench", "rublas", "--device", "cpu", "--match", " 4x4x4 ", "--json", figures, "--plot", picture
    ).stdout
    [result] = json.loads(figures.read_text())["results"]
    assert result["ratio"] == min(result["seconds"][peer] for peer in ["numpy", "torch"]) / result["seconds"]["ruda"]
    assert re.search(f"{result['name']} .* {result['ratio']:.2f}\n", text)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_sweep_is_seeded_and_grows_by_new_cases():
    def names(cases, seed):
        return [workload.name for workload in _bench.swept(_bench.LIBRARIES, [ruda.Device("cpu")], cases, seed)]

    assert names(1, 5) == names(2, 5)[::2] != names(1, 6)
    text = command("bench", "rufft", "--device", "cpu", "--sweep", "1").stdout
    assert "cpu: 3 ratios have a geometric mean of" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "--device", "tpu"], "is not a device"),
        (["bench", "--device", "cuda:99"], "no NVIDIA driver|there is no cuda:99"),
        (["bench", "--match", "nothing"], "no workload matches"),
        (["bench", "--json", "no/such/folder.json"], "cannot write"),
        (["bench", "--plot", "ratios.txt"], "cannot draw"),
        (["bench", "--sweep", "0"], "a sweep needs a case"),
        (["bench", "rumagic"], "invalid choice"),
        (["precompile", "--arch", "sm_30"], "not a supported CUDA architecture"),
        (["precompile", "--arch", "Ascend/310"], "not an Ascend chip"),
        (["precompile", "--arch", "sm_90", "--shape", "8"], "only Ascend takes shapes"),
        (["precompile", "--shape", "8x"], "invalid shape"),
        (["selftest", "--report", "no/such/folder.txt"], "No such file"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(arguments, message):
    done = command(*arguments, check=False)
    assert done.returncode != 0
    assert re.search(message, done.stderr)
    assert "Traceback" not in done.stderr


def test_precompile_fills_the_cache(tmp_path):
    text = command("precompile", "--arch", "sm_75", "--dtype", "uint8", RUDA_CACHE_DIR=tmp_path).stdout
    assert str(tmp_path) in text
    kinds = {entry.name.split("-")[0] for entry in (tmp_path / "cuda").iterdir()}
    assert kinds >= {"map", "fill", "gemm_general", "gemm_reduce"}


def test_selftest_writes_a_report(device, tmp_path):
    text = command("selftest", "--device", device, "--report", tmp_path / "report.txt").stdout
    report = (tmp_path / "report.txt").read_text()
    assert re.search(r"^0 of \d{3,} checks failed", text, re.MULTILINE)
    assert "\nrublas.linear in float16: ok\n" in report
    assert ("vrec and vrsqrt have seven good bits: ok" in report) == device.startswith("ascend")


def test_the_support_page_is_current():
    assert ruda.support()["rublas.matmul"]["bfloat16"] == {"cpu": "native", "cuda": "native", "ascend": "through-host"}
    assert (ROOT / "docs/support.md").read_text() == command("support").stdout


@pytest.mark.parametrize("page", ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))])
def test_the_examples_in_the_docs_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    usable = [example for example in examples if "cuda:0" in ruda.devices() or '"cuda"' not in example]
    if page == "docs/ascend.md":
        request.getfixturevalue("npu")
    if page == "docs/operators.md":
        pytest.importorskip("tvm")
    environment = {} if page == "docs/ascend.md" else {"RUDA_ASCEND": ""}
    assert run_python(script="\n".join(["pass", *usable]), **environment).stderr == ""
