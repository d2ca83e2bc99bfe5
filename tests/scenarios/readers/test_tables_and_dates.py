"""What all readers share: decoding, splitting rows, and parsing dates."""

import csv
import io

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peergrid import InputError
from peergrid.scenarios.readers.dates import parse_dates
from peergrid.scenarios.readers.files import numbered_lines, read_text
from peergrid.scenarios.readers.tables import split_rows

MARCH_13 = 1710288000  # in 2024


def test_joined_files_lose_every_byte_order_mark(write):
    assert read_text(write("\ufeffa\r\n\ufeffb\r\n")) == "a\nb\n"


def test_a_stray_byte_is_refused_in_a_whole_text_and_replaced_in_a_log(write):
    path = write("ann\nJosé\n".encode("latin-1"))
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        read_text(path)
    assert list(numbered_lines(path)) == [(1, "ann"), (2, "Jos\ufffd")]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["a", "é", " ", ",", "|", "\t", "\n", '"b,\n""c"', ' 5" '])))
def test_rows_are_split_as_the_csv_module_splits_them(pieces):
    text = "".join(pieces) + "\n"
    for delimiter in ",|\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        expected = [([cell.strip() for cell in row] or [""], reader.line_num) for row in reader]
        assert split_rows(text, delimiter)["cells", "line"].rows() == expected


@pytest.mark.parametrize(
    ("text", "seconds", "is_local"),
    [
        ("2024-03-13T08:15:30.25", 29730.25, True),
        ("2024-03-13T081530Z", 29730, False),
        ("13/03/24 8:15 PM", 72900, True),
        ("13. March 2024 12:00 am (CET)", -3600, False),
        ("Wed Mar 13 08:15:30 2024", 29730, True),
        ("Wed, 13 Mar 2024 08:15:30 +0530", 9930, False),
        ("2024-03-12 24:00", 0, True),
        ("2024-03-12 23:59:60", 0, True),
    ],
)
def test_forms_of_dates(text, seconds, is_local):
    assert parse_dates(pl.Series([text]), True).row(0) == (MARCH_13 + seconds, is_local)


def test_what_is_no_date_is_not_guessed_at():
    texts = ["17", "Mar 2024", "01/02/2024", "2024-02-30", "2024-03-13 8:61", "2024-03-13 8:00 EST"]
    assert not parse_dates(pl.Series(texts), None)["seconds"].count()
