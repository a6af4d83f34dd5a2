"""What `ruda bench rutensor` times."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import ruda
import rutensor
from ruda._bench import Chance, Contest, Workload, draw, optional_module, relative_error, tolerance, torch_for, wide


def peers_of(arrays: Sequence[ruda.Tensor], call: Callable[..., Any]) -> dict[str, Callable[[], object]]:
    """`call` is given each package and its views of the arrays. Its result is made contiguous."""
    device, peers = arrays[0].device, dict[str, Callable[[], object]]()
    name = "numpy" if device.type == "cpu" else "cupy"
    if (package := optional_module(name)) and arrays[0].dtype != "bfloat16":
        views = [package.from_dlpack(x) for x in arrays]
        peers[name] = lambda: package.ascontiguousarray(call(package, *views))
    if torch := torch_for(device):
        tensors = [torch.from_dlpack(x) for x in arrays]
        peers["torch"] = lambda: call(torch, *tensors).contiguous()
    return peers


def permutation(device: ruda.Device, shape: Sequence[int], axes: Sequence[int], against_copy: bool) -> Contest:
    x = draw(shape, "float32", device)
    ours = partial(rutensor.permute, x, axes)
    last = wide(x[(slice(None),) * axes[0] + (slice(-1, None),)]).transpose(axes)
    peers = peers_of([x], lambda package, x: x.permute(axes) if package.__name__ == "torch" else x.transpose(axes))
    return Contest(ours, {"copy": x.copy} if against_copy else peers, relative_error(ours()[-1:], last), 0)


def contraction(device: ruda.Device, subscripts: str, lens: dict[str, int], dtype: str) -> Contest:
    inputs, output = subscripts.split("->")
    terms = inputs.split(",")
    arrays = [draw([lens[label] for label in term], dtype, device, seed) for seed, term in enumerate(terms)]
    ours = partial(rutensor.einsum, subscripts, *arrays)
    # The result's last slice.
    slices = [tuple(slice(-1 if label == output[0] else 0, None) for label in term) for term in terms]
    exact = np.einsum(subscripts, *(wide(x[own]) for x, own in zip(arrays, slices, strict=True)), optimize=True)

    def theirs(package: Any, *views: Any) -> Any:
        return package.einsum(
            subscripts, *views, **({"optimize": True} if package is np and arrays[0].size > 99 else {})
        )

    summed = math.prod(len_ for label, len_ in lens.items() if label not in output)
    return Contest(
        ours, peers_of(arrays, theirs), relative_error(ours()[-1:], exact), len(terms) * tolerance(dtype, summed)
    )


def permuting(device: ruda.Device, shape: Sequence[int], axes: Sequence[int], against_copy: bool = False) -> Workload:
    name = f"permute {''.join(map(str, axes))} of {'x'.join(map(str, shape))}"
    contest = partial(permutation, device, shape, axes, against_copy)
    return Workload(name, device, 8 * math.prod(shape), contest, unit="B")


def contracting(
    device: ruda.Device, subscripts: str, lens: dict[str, int], dtype: str, headline: bool = False
) -> Workload:
    name = f"{subscripts} {'x'.join(str(lens[label]) for label in sorted(lens))} {dtype}"
    contest = partial(contraction, device, subscripts, lens, dtype)
    return Workload(name, device, 2 * math.prod(lens.values()), contest, headline)


def random_permutations(elements: int) -> Iterator[tuple[list[int], list[int]]]:
    """Two of each rank, with lengths that differ up to fourfold."""
    random = np.random.default_rng(0)
    for rank in 2 * [*range(2, 9)]:
        weights = 4 ** random.random(rank)
        shape = np.maximum(np.rint(weights * (elements / weights.prod()) ** (1 / rank)), 2).astype(int).tolist()
        while (axes := random.permutation(rank).tolist()) == sorted(axes):
            pass
        yield shape, axes


def workloads(device: ruda.Device) -> Iterator[Workload]:
    side = 64 if device.type == "cuda" else 32
    yield replace(permuting(device, (2 * side,) * 4, (3, 1, 0, 2)), headline=True)
    products = [
        ("aebf,fdec->abcd", dict.fromkeys("abcdef", side), "float32"),
        ("abcd,be->aecd", dict.fromkeys("abcde", side), "float32"),
        ("aebf,fdec->abcd", dict.fromkeys("abcdef", side - 3), "float32"),
        ("aebfc,fed->abcd", {**dict.fromkeys("abc", 2 * side), **dict.fromkeys("def", 8)}, "float32"),
        ("bhqd,bkhd->bhqk", {"b": 4, "h": 8, "q": 8 * side, "k": 8 * side, "d": 64}, "bfloat16"),
        ("bi,ijk,bk->bj", {"b": 16 * side, **dict.fromkeys("ijk", 2 * side)}, "float32"),
        ("ij,jk->ik", dict.fromkeys("ijk", 4), "float32"),
    ]
    for subscripts, lens, dtype in products:
        yield contracting(device, subscripts, lens, dtype, lens == products[0][1])
    for shape, axes in random_permutations(1 << (26 if device.type == "cuda" else 24)):
        yield permuting(device, shape, axes, against_copy=True)


def swept(device: ruda.Device, chance: Chance) -> Iterator[Workload]:
    rank = chance.pick(2, 3, 4, 5, 6)
    while (axes := chance.order(rank)) == tuple(range(rank)):
        pass
    yield permuting(device, chance.shape(chance.elements(), rank), axes)

    # Which of the two operands and the result have each label.
    kinds = [(1, 0, 1), (0, 1, 1), (1, 1, 0)]
    for _ in range(2):
        places = kinds + [chance.pick(*kinds, (1, 1, 1)) for _ in range(chance.pick(1, 2, 3))]
        while True:
            lens = {label: chance.length(2, 512) for label in "abcdef"[: len(places)]}
            terms = [[label for label, place in zip(lens, places, strict=True) if place[term]] for term in range(3)]
            largest = max(math.prod(lens[label] for label in term) for term in terms)
            if chance.is_worth_timing(2 * math.prod(lens.values())) and largest < 4 * chance.elements():
                break
        a, b, out = ("".join(term[at] for at in chance.order(len(term))) for term in terms)
        yield contracting(device, f"{a},{b}->{out}", lens, chance.pick("float32", "float32", "float64"))
