"""Every public name has a docstring and a true type, and nothing else looks public."""

import importlib
import inspect
import re
import sys
import types
import typing
from pathlib import Path

import pytest

import public
import ruda
from helpers import run_python
from valid_calls import Setting, calls

PACKAGES = [*public.LIBRARIES, "ruda_torch"]


@pytest.fixture(params=PACKAGES)
def package(request):
    pytest.importorskip("torch") if request.param == "ruda_torch" else None
    return request.param


def is_ours(value):
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(name).partition(".")[0] in PACKAGES


def has_docstring(value):
    """A named tuple and a dataclass make one up from their fields."""
    return bool(value.__doc__) and not value.__doc__.startswith(f"{getattr(value, '__name__', '')}(")


def test_every_name_has_a_docstring(package):
    described = [(module.__name__, module) for module in public.modules(package)]
    described += [(name, one) for name, one in public.names(package) if callable(one) or inspect.isdatadescriptor(one)]
    # The docstring of a class describes the attributes that it only declares.
    assert [name for name, one in described if not has_docstring(one) and not inspect.ismemberdescriptor(one)] == []


def test_no_internal_looks_public(package):
    """Names of types may, since they are in the signatures."""
    for module in public.modules(package):
        others = {name: one for name, one in vars(module).items() if name[0] != "_" and name not in module.__all__}
        internals = {name: one for name, one in others.items() if is_ours(one) and not typing.get_origin(one)}
        everything = [value for other in PACKAGES if other in sys.modules for _, value in public.names(other)]
        everything += [value for other in PACKAGES if other in sys.modules for value in public.modules(other)]
        assert [name for name, one in internals.items() if not any(one is value for value in everything)] == []


def test_a_class_names_a_public_home(package):
    """A pickle and a traceback refer to it by that name."""
    classes = [value for _, value in public.names(package) if inspect.isclass(value)]
    assert [kind for kind in classes if "._" in kind.__module__] == []
    assert all(public.resolve(f"{kind.__module__}.{kind.__name__}") is kind for kind in classes)


def declared_by_stub(name):
    """A stub's functions and classes, whose annotations name the real classes."""
    module, path = importlib.import_module(name), Path(ruda.__file__).parent.parent / name.replace(".", "/")
    text = (path / "__init__.pyi" if path.is_dir() else path.with_suffix(".pyi")).read_text()
    exec("from __future__ import annotations\n" + re.sub(r"(?m)^@final$", "", text), declared := {})
    return declared, declared | {key: value for key, value in vars(module).items() if inspect.isclass(value)}


def return_type(name, stubs):
    function, (*_, owner, last) = public.resolve(name), name.split(".")
    if inspect.isclass(function):
        return function
    function = inspect.unwrap(getattr(function, "func", function))
    if inspect.isfunction(function):
        return typing.get_type_hints(function, localns={"Operator": ruda.te.Operator})["return"]
    for declared, scope in stubs:
        if stub := vars(declared[owner]).get(last) if owner in declared and owner[0].isupper() else declared.get(last):
            return eval(stub.__annotations__["return"], scope)
    return typing.Any


def is_of_type(value, kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    # From Python 3.12, NumPy's `NDArray` may be made by a `type` statement.
    if aliased := getattr(origin, "__value__", None):
        return is_of_type(value, aliased)
    if kind in (typing.Any, typing.Self) or isinstance(kind, typing.TypeVar):
        # An array may be of any package's, but a tuple of them must be declared.
        return not isinstance(value, tuple)
    if origin in (types.UnionType, typing.Union):
        return any(is_of_type(value, part) for part in parts)
    if not isinstance(value, origin or kind or types.NoneType):
        return False
    if origin is tuple and parts[-1] is not ...:
        return len(value) == len(parts) and all(map(is_of_type, value, parts))
    if origin in (list, tuple):
        return parts[0] is typing.Any or all(is_of_type(item, parts[0]) for item in value)
    return origin is not dict or all(is_of_type(item, tuple[parts]) for item in value.items())


@pytest.mark.parametrize("library", public.LIBRARIES)
def test_a_result_has_the_declared_type(library, tmp_path):
    stubs = [declared_by_stub(name) for name in ("ruda._native.ruccl", "ruda._native")]
    setting = Setting("cpu", tmp_path)
    wrong = {
        call.name for call in calls(library, "cpu") if not is_of_type(call.run(setting), return_type(call.name, stubs))
    }
    # Its flags decide whether it gives a tuple.
    assert wrong <= {"ruprim.unique"}


def test_the_stubs_have_every_public_member():
    declared = declared_by_stub("ruda._native")[0] | declared_by_stub("ruda._native.ruccl")[0]
    classes = [value for name in public.LIBRARIES for _, value in public.names(name) if inspect.isclass(value)]
    native = [
        kind
        for kind in classes
        if vars(ruda._native).get(kind.__name__, vars(ruda._native.ruccl).get(kind.__name__)) is kind
    ]
    assert len(native) > 15
    assert [kind for kind in native if public.members(kind) != public.members(declared[kind.__name__])] == []


def test_the_stubs_match_the_extension(tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mypy.ini").write_text("[mypy]\n")
    assert (Path(ruda.__file__).parent / "py.typed").exists()
    stubbed = ("ruda._native", "ruprim._elementwise")
    run_python("-m", "mypy.stubtest", *stubbed, "--ignore-missing-stub", "--mypy-config-file", "mypy.ini")
