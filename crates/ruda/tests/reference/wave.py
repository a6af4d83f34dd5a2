"""The source of wave.rudaop."""

from ruda import te
from ruda.te import dsl


@te.operator
def wave(x):
    return dsl.vexp(x * 0.3) + dsl.vlog(x + 2.7)
