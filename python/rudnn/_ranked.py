"""One definition for the functions of one, two and three spatial axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Concatenate, ParamSpec, TypeAlias, TypeVar

# Once for all the spatial axes, or for each.
Sizes: TypeAlias = int | Sequence[int]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def ranked(
    pattern: str, function: Callable[Concatenate[str, int, Arguments], Result]
) -> list[Callable[Arguments, Result]]:
    """The function for each rank, which takes the place of `{}` in its name. It is given that name and the rank."""
    functions: list[Callable[Arguments, Result]] = []
    for rank in (1, 2, 3):
        bound = partial(function, name := pattern.format(rank), rank)
        vars(bound).update(__name__=name, __qualname__=name, __module__="rudnn", __doc__=function.__doc__)
        functions.append(bound)
    return functions
