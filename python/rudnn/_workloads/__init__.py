"""What `ruda bench rudnn` times."""

from collections.abc import Iterator

import ruda
from ruda._bench import Chance, Workload
from rudnn._workloads import attention, convolution, layers


def workloads(device: ruda.Device) -> Iterator[Workload]:
    for family in (attention, convolution, layers):
        yield from family.workloads(device)


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    for family in (attention, convolution, layers):
        yield from family.swept(device, chance)
