"""`ruda.te.load`, and the kernels that an entry point builds."""

import builtins
import copy
import functools
import importlib.util
import inspect
import math
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruda._op.cann import modules
from ruda._op.mistakes import Place
from ruda._op.operator import Operator, Spec
from ruda._op.program import Program
from ruda._op.recording import found_in
from ruda._op.tensor import Tensor

# The files of 2019 were for Python 2.
PYTHON_2 = {"reduce": functools.reduce, "xrange": range, "long": int, "unicode": str, "basestring": str}


class Importer:
    """Gives a file CANN's modules and its own neighbours, and leaves the process's modules as they are."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.loaded = folder, dict(modules.table())
        for name in ("impl", "impl.util"):
            self.loaded[name] = modules.Module(name, self.loaded[name])
        self.loaded["impl"].__dict__["util"] = self.loaded["impl.util"]

    def execute(self, path: Path, name: str) -> types.ModuleType:
        module = self.loaded[name] = types.ModuleType(name)
        own = {**vars(builtins), **PYTHON_2, "__import__": self.import_}
        vars(module).update(__file__=str(path), __builtins__=own)
        # Dataclasses look their module up.
        is_new = sys.modules.setdefault(name, module) is module
        try:
            exec(
                compile(importlib.util.decode_source(path.read_bytes()), str(path), "exec", dont_inherit=True),
                vars(module),
            )
        finally:
            if is_new:
                del sys.modules[name]
        return module

    def find(self, name: str) -> types.ModuleType | None:
        parts = name.split(".")
        path = self.folder.joinpath(*parts[parts[0] == "impl" :]).with_suffix(".py")
        if (
            name not in self.loaded
            and parts[0] not in modules.ROOTS
            and parts[0] not in sys.stdlib_module_names
            and path.is_file()
        ):
            module = self.execute(path, name)
            if parent := self.loaded.get(name.rpartition(".")[0]):
                setattr(parent, parts[-1], module)
        return self.loaded.get(name)

    def import_(
        self, name: str, scope: Any = None, local: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        name = f"impl.{name}".rstrip(".") if level else name
        root = name.partition(".")[0]
        if (module := self.find(name) if root in (*modules.ROOTS, "impl") or name not in sys.modules else None) is None:
            if root not in (*modules.ROOTS, "impl"):
                return builtins.__import__(name, scope, local, fromlist or (), 0)
            if "tik" not in name.split("."):
                raise ModuleNotFoundError(f"Ruda does not provide CANN's {name}", name=name)
            module = modules.Tik(name)
        for child in fromlist or ():
            if child != "*" and not self.find(f"{name}.{child}") and not hasattr(module, child):
                raise ImportError(f"Ruda does not provide CANN's {name}.{child}", name=name)
        return module if fromlist else self.loaded.get(root, module)


def read_module(path: str | os.PathLike[str]) -> types.ModuleType:
    file = Path(path).absolute()
    return Importer(file.parent).execute(file, f"_ruda_operator_{file.stem}")


class Kernel(Operator):
    """What one call of an entry point builds. An array may have any shape that differs only in how axes are joined."""

    def __init__(self, entry: Callable[..., object], arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        code = inspect.unwrap(entry).__code__
        self._entry, self._given = entry, copy.deepcopy((arguments, options))
        self._place = Place(code.co_filename, code.co_firstlineno)
        program = self._run(is_for_chip=False)
        super().__init__(program.name, self._place)
        self.inputs = [(shape, tensor.dtype) for shape, tensor in zip(program.shapes, program.inputs, strict=False)]
        self._described = [
            tuple(one["shape"]) for one in found_in([list(arguments), list(options.values())], dict) if "shape" in one
        ]

    def _run(self, is_for_chip: bool) -> Program:
        token, (arguments, options) = modules.running.set(run := modules.Run(is_for_chip)), copy.deepcopy(self._given)
        try:
            self._entry(*arguments, **options)
        finally:
            modules.running.reset(token)
        if len(run.configs) != 1:
            raise self._place.mistake(f"the entry point must build one kernel, and built {len(run.configs)}")
        [config] = run.configs
        tensors = found_in(config["tensor_list"], Tensor)
        inputs, outputs = (
            [one for one in tensors if (one in run.placeholders) == is_input] for is_input in (True, False)
        )
        if not outputs or tensors != inputs + outputs:
            raise self._place.mistake(f"tensor_list must be the inputs and then the outputs, and is {tensors}")
        return Program.of(config.get("name", "cce_op"), inputs, outputs, len(outputs) > 1)

    def _program(self, specs: Sequence[Spec], attributes: Mapping[str, Any], is_for_chip: bool) -> Program:
        program = self._run(is_for_chip)
        if attributes or len(specs) not in (0, len(program.inputs)):
            raise TypeError(
                f"{self.name} takes {len(program.inputs)} array(s) and no attributes, which the entry point has had"
            )
        for tensor, (shape, dtype) in zip(program.inputs, specs, strict=False):
            if dtype.name != tensor.dtype:
                raise TypeError(f"{self.name}: {tensor.name} is {dtype}, and the kernel was built for {tensor.dtype}")
            if shape not in self._described and not _is_regrouping(shape, tensor.shape):
                raise ValueError(
                    f"{self.name}: {tensor.name} has shape {shape}, and the kernel was built for {tensor._stage.shape}"
                )
        # An entry point often flattens its arrays. A result gets back the shape that was described, or its input's.
        pairs = [(tensor._stage.shape, spec.shape) for tensor, spec in zip(program.inputs, specs, strict=False)]
        described = self._described[len(program.inputs) :]
        for position, output in enumerate(program.outputs):
            own = output._stage.shape
            options = described[position : position + 1] + [given for built, given in pairs if built == own]
            fitting = (shape for shape in options if math.prod(shape) == math.prod(own))
            program.shapes[len(program.inputs) + position] = next(fitting, own)
        program.shapes[: len(specs)] = [spec.shape for spec in specs]
        return program


def _is_regrouping(given: Sequence[int], built: Sequence[int]) -> bool:
    first, second = ({math.prod(shape[:axis]) for axis in range(len(shape) + 1)} for shape in (given, built))
    return math.prod(given) == math.prod(built) and (first <= second or second <= first)


def load(path: str | os.PathLike[str], entry_point: str) -> Callable[..., Operator]:
    entry = getattr(read_module(path), entry_point, None)
    if not inspect.isfunction(entry):
        raise ValueError(f"{path} has no function {entry_point}")

    @functools.wraps(entry)
    def build(*arguments: Any, **options: Any) -> Operator:
        return Kernel(entry, arguments, options)

    return build
