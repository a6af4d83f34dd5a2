"""Trains a small classifier, with each rank taking its share of every batch.

    ruda launch -n 4 examples/train_data_parallel.py

The losses are those of one process, to rounding.
"""

import math

import rublas
import ruccl
import ruda
import rudnn
import ruprim
import rurand

FEATURES, HIDDEN, CLASSES = 32, 128, 10
BATCH, STEPS, RATE = 840, 200, 0.5
SHAPES = [(HIDDEN, FEATURES), (HIDDEN,), (CLASSES, HIDDEN), (CLASSES,)]


def layers_of(flat: ruda.Tensor) -> list[ruda.Tensor]:
    """Views, so that one collective serves all the parameters."""
    ends = [sum(map(math.prod, SHAPES[:count])) for count in range(len(SHAPES) + 1)]
    return [flat[start:end].reshape(shape) for start, end, shape in zip(ends, ends[1:], SHAPES, strict=False)]


def backpropagate(x: ruda.Tensor, labels: ruda.Tensor, weights: ruda.Tensor, gradients: ruda.Tensor) -> ruda.Tensor:
    """Fills in this share's part of the gradients, and returns its part of the loss."""
    (w1, b1, w2, b2), (dw1, db1, dw2, db2) = layers_of(weights), layers_of(gradients)
    hidden = rublas.linear(x, w1, b1, activation="relu")
    logits = rublas.linear(hidden, w2, b2)
    d_logits = rudnn.cross_entropy_backward(1 / BATCH, logits, labels, reduction="sum")
    d_hidden = rudnn.relu_backward(d_logits @ w2, hidden)
    for delta, source, dw, db in [(d_logits, hidden, dw2, db2), (d_hidden, x, dw1, db1)]:
        rublas.matmul(delta.T, source, out=dw)
        ruprim.sum(delta, axis=0, out=db)
    return ruda.asarray(rudnn.cross_entropy(logits, labels, reduction="sum") / BATCH)


def main() -> None:
    with ruccl.init() as comm:
        weights = rurand.Generator(comm.rank, comm.device).normal(0, 0.1, sum(map(math.prod, SHAPES)))
        comm.broadcast(weights, root=0, out=weights)
        gradients = ruda.empty(weights.shape, "float32", comm.device)

        data = rurand.Generator(1234, comm.device)
        teacher = data.normal(size=(FEATURES, CLASSES))
        for step in range(STEPS + 1):
            x = data.normal(size=(BATCH, FEATURES))[comm.rank :: comm.size]
            loss = backpropagate(x, ruprim.argmax(x @ teacher, axis=1), weights, gradients)
            weights -= RATE * comm.all_reduce(gradients, out=gradients)
            if step % 50 == 0 and (total := comm.reduce(loss)) is not None:
                print(f"step {step}: loss {total.item():.4f}")


if __name__ == "__main__":
    main()
