"""Small ONNX models, written as calls, and the reference that they are held to."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class Net:
    """`net.Add(x, array)` adds a node, and gives its output's name. An array is an initializer."""

    def __init__(self, opset=20, **inputs):
        self.opset, self.inputs, self.nodes, self.initializers = opset, inputs, [], []

    def __getattr__(self, op_type):
        def add(*operands, outputs=1, domain="", **attributes):
            names = [f"{op_type}{len(self.nodes)}_{port}" for port in range(outputs)]
            given = [self.constant(x) for x in operands]
            self.nodes.append(helper.make_node(op_type, given, names, names[0], domain=domain, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def constant(self, x):
        if isinstance(x, str):
            return x
        array = np.asarray(x, np.float32 if isinstance(x, float) else None)
        self.initializers.append(numpy_helper.from_array(array, f"constant{len(self.initializers)}"))
        return self.initializers[-1].name

    def model(self, *outputs, functions=()):
        """Every length of an input is free. The outputs are declared loosely, as float32 of any shape."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in self.inputs.items()
        ]
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.initializers)
        return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)

    def save(self, path, *outputs, **options):
        onnx.save(self.model(*outputs, **options), path)
        return path


def reference(path, inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(str(path)).run(None, inputs)


def weights(*shape, dtype="float32", seed=0):
    """Scaled so that a layer keeps the size of its input."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return (values / np.sqrt(np.prod(shape[1:]) if len(shape) > 2 else shape[0] if len(shape) == 2 else 1)).astype(
        dtype
    )


def assert_near(results, expected, tolerance=1e-5):
    """Relative to each result's largest element."""
    assert len(results) == len(expected)
    for ours, theirs in zip(results, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
