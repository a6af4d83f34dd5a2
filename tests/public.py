"""The public names: those in the `__all__` of each module whose own name has no underscore."""

import functools
import importlib
import inspect
import pkgutil

LIBRARIES = ["ruda", "rublas", "ruccl", "rudnn", "rufft", "ruprim", "rurand", "rusparse", "rutensor"]


def modules(package):
    module = importlib.import_module(package)
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not child.name.startswith("_"):
            yield from modules(f"{package}.{child.name}")


def members(kind):
    """A class's own public attributes, and not those that it has from Python's types or torch's."""
    foreign = [base for base in kind.__mro__[1:] if base.__module__.partition(".")[0] in ("builtins", "torch")]
    return [name for name in dir(kind) if name[0] != "_" and not any(hasattr(base, name) for base in foreign)]


def names(package):
    """Each dotted name, with its value."""
    for module in modules(package):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            if inspect.isclass(value):
                yield from ((f"{module.__name__}.{name}.{one}", getattr(value, one)) for one in members(value))


@functools.cache
def resolve(name):
    return pkgutil.resolve_name(name)
