"""`ruda op new`."""

import keyword
import re
import sys
from pathlib import Path

OPERATOR = '''from ruda import te
from ruda.te import dsl


@te.operator
def {name}(x: te.Tensor, *, slope: float = 0.25) -> te.Tensor:
    """`x` where it is positive, and `slope * x` elsewhere."""
    return dsl.vmaxs(x, 0) + dsl.vmins(x, 0) * slope
'''
TEST = """import numpy as np
import pytest

import ruda
from {module} import {name}


@pytest.mark.parametrize("device", ruda.devices(), ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_it_matches_numpy(device, dtype):
    x = np.random.default_rng(0).standard_normal((3, 50)).astype(dtype)
    result = {name}(ruda.asarray(x, device=device), slope=0.5)
    np.testing.assert_allclose(result.numpy(), np.where(x > 0, x, 0.5 * x), rtol=1e-3)


def test_the_ascend_310_can_run_it():
    assert {name}.check("Ascend310", ((3, 50), "float16")) == []
"""
PYPROJECT = """[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

# It needs Ruda, with its `te` extra, to be installed already.
[project]
name = "{module}"
version = "0.1.0"

[project.entry-points."ruda.operators"]
{name} = "{module}:{name}"

[tool.setuptools]
py-modules = ["{module}"]

[tool.pytest.ini_options]
pythonpath = ["."]
"""
README = """# {name}

```sh
pytest
ruda op run {module}.py:{name} --input 2x3:float16 --attr slope=0.5
ruda op build {module}.py:{name} --input 2x3:float16 --target cpu
pip install . && ruda op list
```
"""


def write(name: str) -> None:
    if (
        not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII)
        or keyword.iskeyword(name)
        or name in ("te", "dsl", "np", "ruda", "pytest", "x")
    ):
        raise ValueError(
            f"{name!r} cannot name an operator; use letters, digits and underscores, and start with a letter"
        )
    folder, module = Path(name), name.lower() + "_op" * (name.lower() in sys.stdlib_module_names)
    if folder.exists():
        raise ValueError(f"{folder} exists already")
    folder.mkdir()
    for file, text in {
        f"{module}.py": OPERATOR,
        f"test_{module}.py": TEST,
        "pyproject.toml": PYPROJECT,
        "README.md": README,
    }.items():
        (folder / file).write_text(text.format(name=name, module=module))
        print(f"wrote {folder / file}")
