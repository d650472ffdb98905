"""The tokeniser and the number reader, against Python's own."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from geobatch.readers.columns import arrays, facts
from geobatch.readers.columns.facts import Facts
from geobatch.readers.records import Records

CELLS = st.text('ab1 ,;"\r\n\\é', max_size=40)


def parse(text, width):
    records = Records(text.encode(), (ord(","), True, False, False))
    columns = records.columns(slice(len(records.fields)), range(width))
    cells = [[cell or "" for cell in column.to_pylist()] for column in columns]
    return records, [list(row) for row in zip(*cells, strict=True)]


@settings(max_examples=200)
@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=6),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_python_writes_is_read_back(rows, quoting):
    text = io.StringIO()
    csv.writer(text, quoting=quoting).writerows(rows)
    records, parsed = parse(text.getvalue(), 3)
    assert parsed == rows
    assert records.misquoted is None
    assert (records.fields == 3).all()
    assert all(not "".join(rows[n]).strip() for n in np.flatnonzero(records.blank))


@settings(max_examples=300)
@given(st.text('a ,"\n\r', max_size=30))
def test_any_text_is_split_as_python_does_or_flagged(text):
    records, parsed = parse(text + "\n", 31)
    if records.misquoted is None and records.edges[-1] == len(text) + 1 and '" ' not in text:
        expected = csv.reader(io.StringIO(text + "\n", newline=""), strict=True)
        assert parsed == [row + [""] * (31 - len(row)) for row in expected]


@settings(max_examples=300)
@given(st.lists(st.from_regex(r"-?(0|[1-9][0-9]{0,9})(\.[0-9]{1,9})?", fullmatch=True), max_size=5))
def test_numbers_are_read_to_the_nearest_float(words):
    held, values = facts.read_numbers(arrays.texts(*words))
    assert not held & Facts.TEXT
    long = any(sum(map(str.isdigit, word)) > 15 for word in words)
    assert bool(held & Facts.UNREAD) == long
    if not long:
        assert values.tobytes() == np.array(list(map(float, words))).tobytes()


@pytest.mark.parametrize(
    "word", ["007", "+44", "1.2.3", "-", ".", "1e", "12e345", "1-2", "1 2", "9" * 21, "1é", "0x1F"]
)
def test_codes_are_not_numbers(word):
    assert facts.read_numbers(arrays.texts("1", word))[0] == Facts.TEXT
