"""The same tests again on each instruction set, which a process chooses once."""

from pathlib import Path

import pytest

import ruda
from helpers import run_python

HERE = Path(__file__).parent
PRODUCTS = ["rublas/test_matmul.py", "rublas/test_kernel_layer.py", "runtime/test_casts.py"]
PRIMITIVES = [f"ruprim/test_{name}.py" for name in ("elementwise", "reductions", "scans", "sorting")]
FUSED = ["rudnn/test_attention.py::test_lengths_and_head_sizes", "rudnn/test_convolution.py::test_convolutions"]
OTHERS = [
    "rudnn/test_convolution.py::test_few_channels_in_any_layout_on_the_cpu",
    "rudnn/test_layers.py",
    "rufft/test_transforms.py::test_lengths",
    "rurand/test_stream.py",
    "rusparse/test_products.py",
]


def rerun(files, **environment):
    options = ["-x", "-q", "-p", "no:cacheprovider", "-p", "no:benchmark", "-k", "not beyond_31_bits"]
    run_python("-m", "pytest", *options, *(HERE / name for name in files), RUDA_ASCEND="", **environment)


@pytest.mark.parametrize("isa", ruda.Device("cpu").capabilities[:-1])
def test_lower_cpu_instruction_sets(isa):
    chosen = run_python(script="import ruda; print(ruda.Device('cpu').capabilities[-1])", RUDA_CPU_ISA=isa)
    assert chosen.stdout.strip() == isa
    # Only the products tell the levels of AVX-512 apart.
    rerun(
        PRODUCTS + ([] if "avx512" in isa else PRIMITIVES + FUSED + OTHERS), RUDA_CPU_ISA=isa, RUDA_TEST_DEVICES="cpu"
    )


@pytest.mark.full
@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_86"])
def test_older_cuda_architectures(gpu, arch):
    rerun(PRODUCTS[:1] + FUSED, RUDA_CUDA_ARCH=arch, RUDA_TEST_DEVICES=gpu)
