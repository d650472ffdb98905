"""Splitting text and reading numbers, against Python's own."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geobatch.readers.columns import facts
from geobatch.readers.columns.facts import Facts
from geobatch.readers.records import Dialect

CELLS = st.text('ab1 ,;"\r\n\\é', max_size=40)
COMMAS = Dialect(",", "double", padded=False)


def parse(text, width):
    table, fields = COMMAS.split(text.encode(), width, range(width))
    assert len(list(COMMAS.records(text.encode()))) == len(fields)
    rows = ([cell or "" for cell in row.values()] for row in table.to_pylist())
    return [row[:count] for row, count in zip(rows, fields, strict=True)]


@settings(max_examples=200)
@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), min_size=1, max_size=6),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_python_writes_is_read_back(rows, quoting):
    csv.writer(text := io.StringIO(), quoting=quoting).writerows(rows)
    assert COMMAS.whole_size(data := text.getvalue().encode()) == len(data)
    assert parse(text.getvalue(), 3) == rows


@settings(max_examples=300)
@given(st.text('a ,"\n\r\0', max_size=30).filter(lambda text: '" ' not in text))
def test_any_text_is_split_or_refused_as_python_does(text):
    text += "\n"
    is_accepted = COMMAS.whole_size(text.encode()) == len(text)
    try:
        expected = list(filter(None, csv.reader(io.StringIO(text, newline=""), strict=True)))
    except csv.Error:
        assert not is_accepted
    else:
        assert is_accepted
        assert parse(text, 31) == expected


@settings(max_examples=300)
@given(st.lists(st.from_regex(r"-?(0|[1-9][0-9]{0,9})\.[0-9]{1,12}", fullmatch=True), min_size=1))
def test_numbers_are_read_to_the_nearest_float(words):
    held, cells = facts.describe_cells(pa.array(words), marks=".")
    values = facts.parse(cells, facts.settle(held, mark=Facts.POINT), held)
    assert np.asarray(values).tobytes() == np.array(list(map(float, words))).tobytes()


@pytest.mark.parametrize(
    "word",
    ["007", "+44", "1.2.3", "-", ".", "1e", "12e345", "1-2", "1 2", "1;2", "9" * 21, "1é", "0x1F"],
)
def test_codes_are_not_numbers(word):
    assert facts.describe_numbers(pa.array(["1", word])) == Facts.TEXT
