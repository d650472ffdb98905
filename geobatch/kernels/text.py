"""Scans over the bytes of delimited text. Arrow parses it; these check what Arrow lets pass."""

import numpy as np
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel

Octets = NDArray[np.uint8]

_LF, _CR, _TAB, _SPACE, _QUOTE, _BACKSLASH = b'\n\r\t "\\'
_PLUS, _MINUS, _POINT, _COMMA, _ZERO, _NINE, _SMALL_E, _CAPITAL_E = b"+-.,09eE"

# What `describe_numbers` saw, one bit each.
NUMBER, TEXT, NEGATIVE, FRACTION, POINT, COMMA, UNGROUPED, BEYOND_FLOAT, BEYOND_INT64 = (
    1 << bit for bit in range(9)
)


Dialect = tuple[int, bool, bool, bool]
"""The delimiter, and whether there are quotes, backslash escapes, and spaces before each field."""


@kernel
def split_records(
    data: Octets, dialect: Dialect
) -> tuple[NDArray[np.int64], NDArray[np.int32], int]:
    """Find the whole records in `data`, which starts with one.

    Returns their edges (one more than there are records), the number of fields in each (negated if
    all are blank), and the first record in which text follows a closing quote, or else -1.
    """
    delimiter, quoted, backslash, padded = dialect
    size = len(data)
    most = 0
    for i in range(size):
        most += (data[i] == _LF) | (data[i] == _CR)
    edges = np.zeros(most + 1, np.int64)
    fields = np.empty(most, np.int32)
    records, count, misquoted, i = 0, 1, -1, 0
    while i < size:
        byte = data[i]
        count += byte == delimiter
        i += 1
        if byte == _LF or byte == _CR:  # noqa: SIM109  # `in` compiles to a loop
            blank = _is_blank(data, edges[records], i - 1, delimiter)
            fields[records] = -count if blank else count
            i += byte == _CR and i < size and data[i] == _LF
            records += 1
            edges[records] = i
            count = 1
        elif byte == _QUOTE and quoted and _opens_field(data, i - 1, delimiter, padded):
            i = _after_quotes(data, i, backslash)
            while i < size and data[i] == _SPACE and delimiter != _SPACE:
                i += 1
            if misquoted < 0 and i < size and not _is_separator(data[i], delimiter):
                misquoted = records
        elif byte == _BACKSLASH and backslash:
            i += 1
    return edges[: records + 1], fields[:records], misquoted


@kernel
def rewrite_records(
    data: Octets,
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    lacking: NDArray[np.int32],
    dialect: Dialect,
) -> Octets:
    """Copy these records, without padding, and with empty fields for those that they lack."""
    delimiter, quoted, backslash, padded = dialect
    out = np.empty(len(data) + lacking.sum(), np.uint8)
    size = 0
    for record in range(len(starts)):
        i, stop = starts[record], stops[record] - 1
        stop -= stop > i and data[stop - 1] == _CR and data[stop] == _LF
        fresh = True
        while i < stop:
            if fresh and padded and data[i] == _SPACE:
                i += 1
                continue
            opens = fresh and quoted and data[i] == _QUOTE
            end = _after_quotes(data, i + 1, backslash) if opens else i + 1
            fresh = data[i] == delimiter
            while i < end:
                out[size] = data[i]
                size, i = size + 1, i + 1
        for _ in range(lacking[record]):
            out[size] = delimiter
            size += 1
        out[size] = _LF
        size += 1
    return out[:size]


@helper
def _is_blank(data: Octets, i: int, stop: int, delimiter: int) -> bool:
    while i < stop:
        if data[i] == _QUOTE and data[i + 1] == _QUOTE and i + 2 < len(data):
            if not _is_separator(data[i + 2], delimiter):
                return False
            i += 1
        elif data[i] != delimiter and data[i] != _SPACE and data[i] != _TAB:
            return False
        i += 1
    return True


@helper
def _is_separator(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == _LF) | (byte == _CR)


@helper
def _opens_field(data: Octets, i: int, delimiter: int, padded: bool) -> bool:
    while padded and i > 0 and data[i - 1] == _SPACE:
        i -= 1
    return i == 0 or _is_separator(data[i - 1], delimiter)


@helper
def _after_quotes(data: Octets, i: int, backslash: bool) -> int:
    while i < len(data):
        if data[i] == _QUOTE:
            if i + 1 == len(data) or data[i + 1] != _QUOTE:
                return i + 1
            i += 1
        elif backslash and data[i] == _BACKSLASH:
            i += 1
        i += 1
    return i


@kernel
def describe_numbers(offsets: NDArray[np.int32], data: Octets) -> int:
    """Say what the cells of an Arrow text array hold, or TEXT once one is no plain number.

    Codes only look like numbers: 007, +4420 and twenty-one digits in a row are text.
    """
    seen = 0
    for cell in range(len(offsets) - 1):
        if offsets[cell] < offsets[cell + 1]:
            seen |= _describe_number(data, int(offsets[cell]), int(offsets[cell + 1]))
            if seen & TEXT:
                return TEXT
    return seen


@helper
def _describe_number(data: Octets, start: int, stop: int) -> int:
    sign = data[start]
    seen = NUMBER | (NEGATIVE if sign == _MINUS else 0)
    start = start + ((sign == _MINUS) | (sign == _PLUS))
    i = _after_digits(data, start, stop)
    whole, decimals = i - start, 0
    if whole > 1 and data[start] == _ZERO:
        return TEXT
    if whole > 15:
        seen |= _describe_size(data, start, i)
    if i < stop and (data[i] == _POINT or data[i] == _COMMA):
        seen |= FRACTION | (POINT if data[i] == _POINT else COMMA)
        decimals = _after_digits(data, i + 1, stop) - (i + 1)
        i += 1 + decimals
        if decimals != 3 or not 0 < whole <= 3 or data[start] == _ZERO or i < stop:
            seen |= UNGROUPED  # unlike 1,234, this cannot be a thousand and more
    if i + 1 < stop and (data[i] == _SMALL_E or data[i] == _CAPITAL_E):
        first = i + 1 + ((data[i + 1] == _MINUS) | (data[i + 1] == _PLUS))
        i = _after_digits(data, first, stop)
        # Three digits with no sign are far likelier a hexadecimal id, such as 12e345.
        if not 0 < i - first <= (2 if data[first - 1] >= _ZERO else 3):
            return TEXT
        seen |= FRACTION
    if i < stop or whole + decimals == 0 or (sign == _PLUS and not seen & FRACTION):
        return TEXT
    return seen


@helper
def _after_digits(data: Octets, i: int, stop: int) -> int:
    while i < stop and _ZERO <= data[i] <= _NINE:
        i += 1
    return i


@helper
def _describe_size(data: Octets, start: int, stop: int) -> int:
    value, ten = np.uint64(0), np.uint64(10)
    for i in range(start, stop):
        digit = np.uint64(data[i] - _ZERO)
        if value > (np.uint64(2**64 - 1) - digit) // ten:
            return TEXT
        value = value * ten + digit
    if value >= np.uint64(2**63):
        return BEYOND_FLOAT | BEYOND_INT64
    return BEYOND_FLOAT if value > np.uint64(2**53) else 0
