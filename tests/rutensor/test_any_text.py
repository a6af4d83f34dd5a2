"""Whatever the subscripts, einsum gives NumPy's answer or refuses them."""

import numpy as np
import pytest

import rutensor

PIECES = [*"ijkijkijkZ,,,", "...", "...", "->", "->", " ", *"->.1\0é\u2003", "\U0001f600", ".."]


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except (ValueError, TypeError, IndexError) as error:
        return error


@pytest.mark.parametrize("count", [10_000, pytest.param(500_000, marks=pytest.mark.full)])
def test_random_text(count):
    generator, agreed = np.random.default_rng(0), 0
    for _ in range(count):
        choices = PIECES[: generator.choice([18, 18, len(PIECES)])]
        text = "".join(choices[index] for index in generator.integers(len(choices), size=generator.integers(10)))
        terms = text.partition("->")[0].split(",")
        ranks = [sum(map(str.isalpha, term)) + ("." in term) * generator.integers(3) for term in terms]
        shapes = [generator.choice([2] * 12 + [0, 1, 1, 3], rank + (generator.random() < 0.02)) for rank in ranks]
        operands = [generator.integers(-9, 9, shape) for shape in shapes]
        optimize = [True, False, "greedy", "optimal"][generator.integers(4)]
        ours = outcome(rutensor.einsum, text, *operands, optimize=optimize)
        path = outcome(rutensor.einsum_path, text, *operands, optimize=optimize)
        assert isinstance(path, Exception) == isinstance(ours, Exception), (text, shapes)
        assert not isinstance(ours, Exception) or str(ours).startswith("einsum: "), (text, ours)
        # NumPy stops reading at a NUL, and reads beyond an empty operand for its diagonal.
        is_comparable = "\0" not in text and "has both 0" not in str(ours)
        if is_comparable and not isinstance(theirs := outcome(np.einsum, text, *operands), Exception):
            assert np.array_equal(ours, theirs), (text, shapes, ours)
            agreed += 1
    assert agreed > count // 10
