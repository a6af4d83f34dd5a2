"""Work on each 16x16 tile of an image, in scratch at the middle loop level.

Each tile of each frame is moved by the shift that best matches it to the first frame. The scratch is a tensor that is
indexed by the tile too; `compute_at` then shrinks its memory to the one tile that is in hand.
"""

import numpy as np

from ruda import te

TILE = 16


@te.operator
def align(frames: te.Tensor, *, radius: int = 4) -> te.Tensor:
    """Aligns a stack of uint16 frames to the first, by shifts of up to `radius` each way."""
    count, height, width = frames.shape
    tiles, span = (-(-height // TILE), -(-width // TILE)), 2 * radius + 1
    mirrored = te.boundary(frames, "mirror")

    reference = te.compute((*tiles, TILE, TILE), lambda ty, tx, y, x: mirrored[0, ty * TILE + y, tx * TILE + x])
    # The tile with its margin holds every shifted tile.
    shifted = te.compute(
        (count, *tiles, TILE + 2 * radius, TILE + 2 * radius),
        lambda f, ty, tx, y, x: mirrored[f, ty * TILE + y - radius, tx * TILE + x - radius],
    )

    def mismatch(f: te.Value, ty: te.Value, tx: te.Value, dy: te.Value, dx: te.Value) -> te.Value:
        def distance(y: te.Value, x: te.Value) -> te.Value:
            a, b = reference[ty, tx, y, x], shifted[f, ty, tx, y + dy, x + dx]
            return te.maximum(a, b) - te.minimum(a, b)

        return te.sum((TILE, TILE), distance)

    cost = te.compute((count, *tiles, span, span), mismatch)
    best = te.compute(
        (count, *tiles), lambda f, ty, tx: te.argmin(span * span, lambda k: cost[f, ty, tx, k // span, k % span])
    )

    def moved(f: te.Value, y: te.Value, x: te.Value) -> te.Value:
        tile = f, y // TILE, x // TILE
        return shifted[*tile, y % TILE + best[tile] // span, x % TILE + best[tile] % span]

    result = te.compute(frames.shape, moved).tile(y=TILE, x=TILE).parallel("y").vectorize("x")
    for scratch in (reference, shifted, cost.vectorize("x"), best):
        scratch.compute_at(result, "x")
    return result


if __name__ == "__main__":
    scene = np.random.default_rng(0).integers(0, 4096, (110, 160), np.uint16)
    frames = np.stack([scene[5:105, 5:155], scene[7:107, 2:152]])
    aligned = align(frames)
    print(f"pixels that match the first frame: {(frames[1] == frames[0]).mean():.0%} before,", end=" ")
    print(f"{(aligned[1] == frames[0]).mean():.0%} after")
