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


@settings(max_examples=500)
@given(st.lists(st.sampled_from(["a", " ", ", ", ",", '"', ', "', '", ', "\n", "\r"]), max_size=14))
def test_padding_is_skipped_as_python_skips_it(pieces):
    text, padded = "".join(pieces) + "\n", Dialect(",", "double", padded=True)
    if padded.whole_size(text.encode()) == len(text) and '" ' not in text:
        expected = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
        found = csv.reader(io.StringIO(padded.standard(text.encode()).decode(), newline=""))
        assert list(filter(any, found)) == list(filter(any, expected))


def test_padding_stays_within_quotes_and_goes_around_them():
    standard = Dialect(",", "double", padded=True).standard
    assert standard(b' a b,   "c,  ""d"", e"  , f \n') == b'a b,"c,  ""d"", e",f \n'
    assert standard(b'5" nail, "a, b" , 6" nail\n') == b'5" nail,"a, b",6" nail\n'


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
