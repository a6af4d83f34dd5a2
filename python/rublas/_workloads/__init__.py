"""What `ruda bench rublas` times."""

from collections.abc import Iterator

import ruda
from rublas._workloads import blas, grouped, int4, products
from ruda._bench import Chance, Workload


def workloads(device: ruda.Device) -> Iterator[Workload]:
    for family in (products, grouped, int4, blas):
        yield from family.workloads(device)


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    for family in (products, grouped):
        yield from family.swept(device, chance)
