"""Matrix Market files: public ones against SciPy's reader, their variants, damage, and writing."""

import gzip
import io
import os
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io as scipy_io
from scipy import sparse

import rusparse
from helpers import random
from sparse_samples import FORMATS, assert_matrix, ours, scattered

PUBLIC = Path(__file__).parents[3] / "shared/data/mtx"
BANNER = "%%MatrixMarket matrix coordinate real general\n"
TEXT = BANNER + "% A comment\n2 3 3\n1 1 1.5e+00\n2 3 -2.5e-01\n1 2 4\n"
DENSE = [[1.5, 4, 0], [0, 0, -0.25]]


def parse(text, format="csr"):
    return rusparse.read_mtx(io.BytesIO(text.encode() if isinstance(text, str) else text), format)


@pytest.mark.parametrize("path", sorted(PUBLIC.glob("*.mtx")), ids=lambda path: path.stem)
def test_public_files(path, tmp_path):
    a = rusparse.read_mtx(path)
    assert_matrix(a, sparse.csr_array(scipy_io.mmread(path, spmatrix=False) * 1.0))
    rusparse.write_mtx(tmp_path / "again.mtx.gz", a)
    assert_matrix(rusparse.read_mtx(tmp_path / "again.mtx.gz"), a.to_scipy())


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \n\n"),
        TEXT.replace(" ", "\t"),
        TEXT.replace("e+00", "D+00").replace("e-01", "d-1"),
        TEXT.replace("e-01", "-001"),
        TEXT.replace("1 2 4", "% More\n  +1 2.0e0 +4. % The last"),
        "\ufeff" + TEXT.upper(),
        "\n" + TEXT.lower().rstrip(),
        TEXT.encode("utf-16"),
        TEXT.replace("A comment", "Été").encode("latin-1"),
        gzip.compress(TEXT[:60].encode(), mtime=0) + gzip.compress(TEXT[60:].encode(), mtime=0),
        TEXT.replace("3 3", "3 4").replace("1 2 4", "1 2 3\n1 2 1"),
        "%%MatrixMarket matrix array real general\n2 3\n1.5\n0\n4\n0\n0\n-.25\n",
    ],
)
def test_files_as_people_save_them(text):
    assert_matrix(parse(text), DENSE)


@pytest.mark.parametrize(
    ("kind", "body", "dense"),
    [
        ("coordinate pattern symmetric", "2 2 2\n2 1\n2 2", [[0, 1], [1, 1]]),
        ("coordinate integer symmetric", "3 3 2\n1 2 5\n3 1 7", [[0, 5, 7], [5, 0, 0], [7, 0, 0]]),
        ("coordinate real skew-symmetric", "2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate complex hermitian", "2 2 2\n1 1 2 0\n2 1 1 3", [[2, 1 - 3j], [1 + 3j, 0]]),
        ("array complex symmetric", "2 2\n1 1\n2 2\n3 3", [[1 + 1j, 2 + 2j], [2 + 2j, 3 + 3j]]),
        ("array integer skew-symmetric", "3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_every_kind(kind, body, dense):
    assert_matrix(parse(f"%%MatrixMarket matrix {kind}\n{body}"), dense)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected %%MatrixMarket"),
        (TEXT.replace("real", "reel"), 'line 1: expected real .* and found "reel"'),
        (BANNER, "line 2: expected the rows, and found nothing"),
        (TEXT.replace("2 3 3", "2 -3 3"), "line 3: expected the columns"),
        (TEXT.replace("general", "symmetric"), "line 3: 2x3 cannot have a symmetry"),
        (TEXT.replace("2 3 3", "2 3 2"), "line 6: the header has only 2 entries"),
        (TEXT.replace("2 3 3", "2 3 1000000000000000"), "line 6: the file ends after 3 of 1000000000000000 entries"),
        ("%%MatrixMarket matrix array real general\n4000000000 4000000000\n1", "line 3: the file ends after 1 of"),
        (TEXT[:-3], "line 6: expected a number, and found nothing"),
        (TEXT.replace("1 1 1", "0 1 1"), "line 4: row 0 is not between 1 and 2"),
        (TEXT.replace("1 2 4", "1 2.5 4"), "line 6: expected a column"),
        (TEXT.replace("1.5e+00", "1,5"), 'line 4: expected a number, and found "1,5"'),
        (TEXT.replace("1.5e+00", "1.5e"), "line 4: expected a number"),
        (TEXT.replace("real", "pattern"), "line 4: expected the end of the line"),
        (TEXT.replace("real", "integer"), "line 4: 1.5 is not an integer"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n", "line 4: row 1 and column 2 are also"),
        (BANNER.replace("general", "skew-symmetric") + "2 2 1\n2 2 1\n", "line 3: a skew-symmetric matrix cannot"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], r"line \d: the gzip stream is damaged"),
    ],
)
def test_damage_gets_its_line(text, message):
    with pytest.raises(ValueError, match=f"^read_mtx: {message}"):
        parse(text)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_long_file(ending):
    exact, text = scattered((9000, 7000), 9), io.BytesIO()
    scipy_io.mmwrite(text, exact)
    lines = text.getvalue().decode().splitlines()
    assert_matrix(parse(ending.join(lines[:3] + lines[:2:-1])), exact)
    lines[70_000] += "x"
    with pytest.raises(ValueError, match="line 70001: expected a number"):
        parse(ending.join(lines))


WORDS = ["", " ", "\n", "\r", "%", "-", "0", "9" * 19, "e", "D", ".", "\0", "nan", "array", "complex", "skew-symmetric"]


@settings(max_examples=settings.default.max_examples * 15)
@given(st.data())
def test_fuzzed_files(data):
    parts = re.split(r"(\s+)", data.draw(st.sampled_from([TEXT, BANNER + "2 2 3\n1 1 1\n2 1 2\n2 2 3\n"])))
    for _ in range(data.draw(st.integers(1, 4))):
        parts[data.draw(st.integers(0, len(parts) - 1))] = data.draw(st.sampled_from(WORDS) | st.text(max_size=3))
    try:
        a = parse("".join(parts), "coo")
    except ValueError as error:
        assert re.match(r"read_mtx: line \d+: ", str(error))  # noqa: PT017
    else:
        places = list(zip(a.row.tolist(), a.col.tolist(), strict=True))
        assert places == sorted(set(places))
        assert all(0 <= row < a.shape[0] and 0 <= column < a.shape[1] for row, column in places)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("format", FORMATS[:3])
def test_writing_round_trips(device, dtype, format, tmp_path):
    values = np.array([*random((50,), "float64") ** 9, 0.0, -0.0, 5e-324, np.inf, np.nan, 1 / 3]) + (
        1j if "complex" in dtype else -0.0
    )
    a = ours(rusparse.csr_matrix((values, range(56), [0, 0, 56]), (2, 60)), device, format, dtype)
    rusparse.write_mtx(path := tmp_path / "a.mtx", a)
    b = rusparse.read_mtx(path, format, device)
    assert (b.shape, b.format, b.device) == (a.shape, format, device)
    assert b.to("cpu").astype(dtype).data.numpy().tobytes() == a.data.numpy().tobytes()
    assert_matrix(b, scipy_io.mmread(path, spmatrix=False))


def test_writing_replaces_a_file_whole(tmp_path):
    path, link = tmp_path / "a.mtx", tmp_path / "link.mtx"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    with path.open() as reader:
        rusparse.write_mtx(link, DENSE)
        assert reader.read() == "old"
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)
    assert sorted(os.listdir(tmp_path)) == ["a.mtx", "link.mtx"]
    assert_matrix(rusparse.read_mtx(path), DENSE)
    for call in (rusparse.read_mtx, lambda path: rusparse.write_mtx(path, DENSE)):
        with pytest.raises(FileNotFoundError, match="absent"):
            call(tmp_path / "absent/a.mtx")
        with pytest.raises(IsADirectoryError):
            call(tmp_path)
