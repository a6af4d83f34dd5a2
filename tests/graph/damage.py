"""`damage.py FOLDER N` damages the model of each ONNX node test in N ways, and runs it. A crash ends the script."""

import resource
import sys
from pathlib import Path

import numpy as np
from test_onnx_nodes import as_array, cases

import ruda

EXTREMES = [0, -1, 1, 2, 3, -5, 40, 2**31 - 1, 2**63 - 1, -(2**63)]
generator, path, outcomes = np.random.default_rng(0), Path(sys.argv[1]) / "damaged.onnx", set()


def pick(choices):
    return choices[generator.integers(len(choices))]


def damaged(case):
    """The bytes of a model whose inputs may have any shape, and its inputs."""
    model = type(case.model).FromString(case.model.SerializeToString())
    inputs = {port.name: as_array(x).copy() for port, x in zip(model.graph.input, case.data_sets[0][0], strict=True)}
    for port in model.graph.input:
        port.type.tensor_type.ClearField("shape")
    node, kind = model.graph.node[0], generator.integers(5)
    if kind == 0 and node.attribute:
        attribute = pick(node.attribute)
        attribute.i, attribute.f = pick(EXTREMES), pick([0, -1, np.nan, np.inf])
        attribute.ints[:] = [pick([own, own, pick(EXTREMES)]) for own in attribute.ints][generator.random() < 0.2 :]
    elif kind == 1 and inputs and (x := inputs[pick(list(inputs))]).size:
        x.flat[generator.integers(x.size)] = np.array(
            pick(EXTREMES if x.dtype.kind in "iu" else [0, -1, np.nan, 1e30])
        ).astype(x.dtype)
    elif kind in (2, 3) and inputs:
        name = pick(list(inputs))
        shape = list(inputs[name].shape)
        inputs[name] = np.resize(
            inputs[name], pick([shape[1:], [*shape, 1], [], [pick([own, own, 0, 1, 3]) for own in shape]])
        )
    else:
        contents = bytearray(model.SerializeToString())
        contents[generator.integers(len(contents))] = pick([0, 1, 2, 7, 9, 127, 255, generator.integers(256)])
        return bytes(contents), inputs
    return model.SerializeToString(), inputs


everything = [case for name, own in cases().items() if name != "expanded" for case in own]
# A damaged length may ask for all the memory that there is.
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 30),) * 2)
for case in everything * int(sys.argv[2]):
    with np.errstate(all="ignore"):
        contents, inputs = damaged(case)
    path.write_bytes(contents)
    try:
        ruda.onnx.load(path).run(inputs)
        outcomes.add("ran")
    except (ValueError, TypeError, IndexError, MemoryError, ruda.UnsupportedError) as error:
        outcomes.add(type(error).__name__)
    except BaseException:
        print(case.name, {name: x.shape for name, x in inputs.items()}, file=sys.stderr)
        raise
print(*outcomes)
