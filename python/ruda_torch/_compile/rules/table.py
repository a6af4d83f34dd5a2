"""How a file declares its rules."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Rule)


class Rules(dict[str, Rule]):
    def __call__(self, names: str) -> Callable[[Function], Function]:
        def declare(function: Function) -> Function:
            self.update(dict.fromkeys(names.split(), function))
            return function

        return declare
