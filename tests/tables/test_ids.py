"""An id is matched however it was saved, or the run stops and says why."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from future_onnx.tables import TableOptions, UnclearIds
from future_onnx.tables.ids import id_cells, match, read_ids


def find(ids, owners):
    """Match against a CSV of these owners, or a frame of these numbers."""
    is_text = isinstance(owners, list)
    data = (
        io.StringIO(pd.DataFrame({"who": owners, "x": 1}).to_csv(index=False)) if is_text else {"who": owners}
    )
    source = io.StringIO(ids) if isinstance(ids, str) else ids
    return match(read_ids(source, "who"), id_cells(data, TableOptions(id_column="who")))


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ("1234", "1234.0"),
        ("1234.0", "1234"),
        ("1234.00", "1234.0"),
        ("100000", "1e+05"),
        ("1e+05", "100000"),
        ("1.5E+07", "15000000.0"),
        ("12345678", "1.2345678E7"),
        ("-3", "-3.0"),
    ],
)
def test_a_number_is_matched_in_any_exact_spelling(asked, stored):
    found = find(f"{asked}\n", ["5", stored, "6", asked])
    assert (found.rows.tolist(), found.n_lookalikes) == ([1, 3], 0)


@pytest.mark.parametrize(
    ("asked", "stored", "cause"),
    [
        ("7", "007", "leading zeros"),
        ("007", "7", "leading zeros"),
        ("007", "7.0", "leading zeros"),
        ("Ann@example.org", "ann@example.org", "case"),
        ("1234", "1,234", "separators"),
        ("1234", "1234,0", "separators"),
        ("5.000", "5000", "separators"),
        ("007", "'007", "quotes"),
        ("007", '="007"', "quotes"),
        ("A\u200b1", "A1", "spaces"),
        ("1e5", "100000", "leading zeros"),
        ("123456789012", "1.23457E+11", "digits that were lost"),
        ("1.23457E+11", "123456789012", "digits that were lost"),
        ("123456789012", "1.23E+11", "digits that were lost"),
        ("123456789012", "1,23457E+11", "digits that were lost"),
        ("9007199254740993", "9007199254740992.0", "digits that were lost"),
    ],
)
def test_a_spelling_that_lost_something_stops_the_run(asked, stored, cause):
    with pytest.raises(UnclearIds, match=f"{cause}.*line 2") as caught:
        find(f"6\n{asked}\n", ["5", stored, "6"])
    assert asked not in str(caught.value)


@pytest.mark.parametrize(("kind", "asked"), [(np.float32, 2**24 + 1), (np.float64, 2**60 + 1)])
def test_floats_that_cannot_hold_an_id_stop_the_run(kind, asked):
    with pytest.raises(UnclearIds, match="digits that were lost"):
        find([asked], np.array([5, asked], kind))


@pytest.mark.parametrize(
    ("asked", "stored"), [("100001", "1e+05"), ("1.10", "1.1"), ("9007199254740993", "9007199254740992")]
)
def test_a_stranger_is_not_taken_for_a_neighbour(asked, stored):
    assert find([asked], [stored, "6"]).is_found.tolist() == [False]


def test_a_lookalike_of_a_matched_id_is_kept_and_counted():
    found = find(["7"], ["007", "7", "8"])
    assert (found.rows.tolist(), found.n_lookalikes) == ([1], 1)


@pytest.mark.parametrize("first", ["someone@example.ac.id", "david_id", "ID", "Person ID"])
def test_an_id_in_the_table_is_never_a_header(first):
    owners = ["a", first, "b"]
    assert find(f"{first}\nb\n", owners).rows.tolist() == [1, 2]
    for frame in pd.DataFrame, pl.DataFrame:  # as when a file without a header is read with one
        assert find(frame({first: ["b"]}), owners).rows.tolist() == [1, 2]


def test_a_stranger_in_the_first_line_is_counted():
    assert find("someone@example.ac.id\nb\n", ["a", "b"]).is_found.tolist() == [False, True]
    assert find(pd.DataFrame({"17": ["b"]}), ["a", "b"]).is_found.tolist() == [True, False]
