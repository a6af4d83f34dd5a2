"""Reporting a mistake at the line of the operator's author."""

import linecache
import re
import sys
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parent.parent
OURS = re.compile(r"ruda\.(_op\..*|_te\..*|te|te\.dsl)")


class OperatorError(ValueError):
    """An operator's definition is wrong, for these arrays or for this target. The message has the author's line."""

    __module__ = "ruda.te"


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def mistake(self, message: object) -> OperatorError:
        source = linecache.getline(self.file, self.line).strip()
        return OperatorError(f"{self}: {message}" + f"\n    {source}" * bool(source))


def here() -> Place:
    """The innermost line that is not Ruda's own."""
    frame = sys._getframe(1)
    while frame.f_back and OURS.fullmatch(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, frame.f_lineno)


def require(condition: object, message: str) -> None:
    if not condition:
        raise here().mistake(message)
