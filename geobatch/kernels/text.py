"""Delimited text: where its fields are, their text, and the numbers that they spell.

Arrow's parser lets a stray quote swallow rows, cannot say on which line a row is, and does not
tell 007 from 7. Indices are unsigned in the hot loops, which spares Numba's test for negative ones.
"""

from typing import Any

import numpy as np
from numba import uint64 as at
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from geobatch.kernels.jit import helper, kernel
from geobatch.kernels.words import copy_16_bytes, count_bits, load_8_bytes, match_64_bytes

Octets = NDArray[np.uint8]
Offsets = NDArray[np.int32]

Dialect = tuple[int, bool, bool, bool]
"""The delimiter, and whether there are quotes, backslash escapes, and spaces before each field."""

_LF, _CR, _TAB, _SPACE, _QUOTE, _BACKSLASH = b'\n\r\t "\\'
_PLUS, _MINUS, _POINT, _COMMA, _ZERO, _SMALL_E, _CAPITAL_E = b"+-.,0eE"
_POWERS_OF_TEN = 10 ** np.arange(16)
_EACH_BYTE = 0x0101010101010101
MARKS_AT_ONCE = 10

# What `read_numbers` saw, one bit each.
NUMBER, TEXT, NEGATIVE, FRACTION, POINT, COMMA, UNGROUPED, BEYOND_FLOAT, BEYOND_INT64, UNREAD = (
    1 << bit for bit in range(10)
)
UNSIGNED_EXPONENT = 1 << 10


@kernel
def find_marks(data: Octets, delimiter: int, quoted: bool, marks: Offsets) -> int:
    """List the positions of every delimiter, line end and quote, and count them.

    `marks` needs room for a position for each byte, and for `MARKS_AT_ONCE` more.
    """
    quote = _QUOTE if quoted else delimiter
    count, whole = 0, len(data) // 64 * 64
    for start in range(0, whole, 64):
        found = match_64_bytes(data, start, delimiter) | match_64_bytes(data, start, quote)
        found |= match_64_bytes(data, start, _LF) | match_64_bytes(data, start, _CR)
        # Writing some too many is quicker than a loop whose end cannot be predicted.
        position, count = count, count + count_bits(found)
        while position < count:
            for _ in range(MARKS_AT_ONCE):
                marks[at(position)] = start + trailing_zeros(found)
                found &= found - at(1)
                position += 1
    for i in range(whole, len(data)):
        marks[count] = i
        count += _is_separator(data[i], delimiter) | (data[i] == quote)
    return count


@kernel
def split_records(
    data: Octets, dialect: Dialect, marks: Offsets, edges: Offsets, firsts: Offsets, blank: Any
) -> tuple[int, int, bool]:
    """Find the whole records, given the `marks` of every delimiter, line end and quote.

    `marks` becomes the end of each field. Record r spans `edges[r:r + 2]` and has the fields
    `firsts[r:r + 2]`. Returns their number, the first with text after a closing quote or -1, and
    whether any quotes hold a line end.
    """
    delimiter, _, backslash, padded = dialect
    size, count = len(data), len(marks)
    records, fields, start, misquoted, j = 0, 0, 0, -1, 0
    edges[0] = firsts[0] = 0
    spans_lines = False
    while j < count:
        i = marks[at(j)] + 0
        byte = data[at(i)]
        j += 1
        if byte != _QUOTE:
            marks[at(fields)] = i
            fields += 1
            start = i + 1
            if byte == delimiter:
                continue
            # A record is blank if its fields hold only spaces, quoted or not.
            k, quotes = edges[at(records)] + 0, 0
            while k < i and quotes < 3:
                if data[at(k)] == _QUOTE:
                    quotes += 1
                elif data[at(k)] == delimiter and quotes != 1:
                    quotes = 0
                elif data[at(k)] != _SPACE and data[at(k)] != _TAB:
                    break
                k += 1
            blank[at(records)] = k == i and quotes < 3
            if byte == _CR and start < size and data[at(start)] == _LF:
                start, j = start + 1, j + 1
            records += 1
            edges[at(records)], firsts[at(records)] = start, fields
            continue
        while padded and data[at(start)] == _SPACE:
            start += 1
        if i != start:
            continue  # within a field, a quote is text
        i += 1
        while i < size:
            if data[at(i)] == _QUOTE:
                i += 1
                if i == size or data[at(i)] != _QUOTE:
                    break
            elif backslash and data[at(i)] == _BACKSLASH:
                i += 1
            i += 1
        while i < size and data[at(i)] == _SPACE and delimiter != _SPACE:
            i += 1
        if misquoted < 0 and i < size and not _is_separator(data[at(i)], delimiter):
            misquoted = records
        while j < count and marks[at(j)] < i:
            spans_lines |= _is_separator(data[at(marks[at(j)])], _LF)
            j += 1
    return records, misquoted, spans_lines


@kernel
def find_joined_rows(data: Octets, edges: Offsets, delimiter: int, width: int) -> int:
    """Return the first record of several lines that would each be a whole row, or -1."""
    for record in range(len(edges) - 1):
        rows = delimiters = length = 0
        for byte in data[edges[record] : edges[record + 1]]:
            if not _is_separator(byte, _LF):
                delimiters, length = delimiters + (byte == delimiter), length + 1
            elif length:
                if delimiters != width - 1:
                    rows = 0
                    break
                rows, delimiters, length = rows + 1, 0, 0
        if rows > 1:
            return record
    return -1


@helper
def _is_separator(byte: int, delimiter: int) -> bool:
    return (byte == delimiter) | (byte == _LF) | (byte == _CR)


@kernel
def gather_column(
    data: Octets,
    dialect: Dialect,
    ends: Offsets,
    records: tuple[Offsets, Offsets, Offsets],
    column: int,
    offsets: Offsets,
    out: Octets,
) -> None:
    """Copy one field of each record, unquoted, as Arrow lays out text. One that lacks it gets none.

    `records` holds each one's start, first field and number of fields. `out` needs 16 spare bytes.
    """
    _, quoted, backslash, padded = dialect
    starts, firsts, counts = records
    size = offsets[0] = 0
    for row in range(len(starts)):
        if column < counts[at(row)]:
            field = firsts[at(row)] + column
            i = ends[at(field - 1)] + 1 if column else starts[at(row)] + 0
            stop = ends[at(field)] + 0
            while padded and i < stop and data[at(i)] == _SPACE:
                i += 1
            if quoted and data[at(i)] == _QUOTE:
                i += 1
                while i < stop:
                    byte = data[at(i)]
                    if byte == _QUOTE or (backslash and byte == _BACKSLASH):
                        following = data[at(i + 1)]
                        if following == _QUOTE or following == byte:  # noqa: SIM109
                            byte, i = following, i + 1
                        elif byte == _QUOTE:
                            break
                    out[at(size)] = byte
                    size, i = size + 1, i + 1
            elif stop + 16 <= len(data):
                copy_16_bytes(data, i, out, size)
                if stop - i > 16:
                    for done in range(16, stop - i, 16):
                        copy_16_bytes(data, i + done, out, size + done)
                size += stop - i
            else:
                for k in range(i, stop):
                    out[at(size)] = data[at(k)]
                    size += 1
        offsets[at(row + 1)] = size


@kernel
def read_numbers(offsets: Offsets, data: Octets, out: NDArray[np.float64]) -> int:
    """Say what the cells of an Arrow text array hold, or TEXT once one is no plain number.

    Codes only look like numbers: 007, +4420 and twenty-one digits in a row are text. Unless the
    answer has UNREAD, `out` gets the values: up to 15 digits, one division rounds correctly.
    `data` must have eight bytes or more.
    """
    seen, last_word = 0, len(data) - 8
    for cell in range(len(out)):
        start, stop = offsets[at(cell)] + 0, offsets[at(cell + 1)] + 0
        if start == stop:
            out[at(cell)] = np.nan
            continue
        sign = data[at(start)]
        start += (sign == _MINUS) | (sign == _PLUS)
        digits, mark, i = 0, -1, start
        while True:
            place = min(i, last_word)
            count, value = _leading_digits(
                load_8_bytes(data, place) >> at(8 * (i - place) & 63), stop - i
            )
            digits, i = digits * _POWERS_OF_TEN[at(count)] + value, i + count
            if i == stop:
                break
            if count < 8:
                if mark >= 0 or (data[at(i)] != _POINT) & (data[at(i)] != _COMMA):
                    break
                mark, i = i, i + 1
        whole, decimals = (i - start, 0) if mark < 0 else (mark - start, i - mark - 1)
        if whole + decimals == 0 or (whole > 1) & (data[at(start)] == _ZERO):
            return TEXT
        seen |= NUMBER | NEGATIVE * (sign == _MINUS)
        if mark >= 0:
            seen |= FRACTION | (POINT if data[at(mark)] == _POINT else COMMA)
            if decimals != 3 or not 0 < whole <= 3 or data[at(start)] == _ZERO or i < stop:
                seen |= UNGROUPED  # unlike 1,234, this cannot be a thousand and more
        elif (i == stop) & ((sign == _PLUS) | (sign == _MINUS) & (digits == 0)):
            if sign == _PLUS:
                return TEXT
            seen |= FRACTION  # no integer keeps the sign of -0
        if whole + decimals > 15 or i < stop:
            seen |= UNREAD | _describe_rest(data, start, start + whole, i, stop)
            if seen & TEXT:
                return TEXT
        else:
            out[at(cell)] = digits / _POWERS_OF_TEN[at(decimals)] * (1 - 2 * (sign == _MINUS))
    return seen


@helper
def _leading_digits(word: Any, most: int) -> tuple[int, int]:
    """Count the digits that start eight bytes, and return their value, all without a branch."""
    word ^= at(_ZERO * _EACH_BYTE)
    others = (word | word + at(0x76 * _EACH_BYTE)) & at(0x80 * _EACH_BYTE)  # bytes above 9
    count: Any = min(np.int64(trailing_zeros(others)) >> 3, most)
    half = at(32 - 4 * count)  # one shift by 64 is undefined
    word = word << half << half
    word = (word * at(10) + (word >> at(8))) & at(0x00FF00FF00FF00FF)
    word = (word * at(100) + (word >> at(16))) & at(0x0000FFFF0000FFFF)
    word = (word * at(10_000) + (word >> at(32))) & at(0xFFFFFFFF)
    return count, np.int64(word)  # type: ignore[return-value]


@helper
def _describe_rest(data: Octets, start: int, point: int, i: int, stop: int) -> int:
    """Describe the size of a number's whole part, and its exponent, which starts at `i`."""
    seen: int = 0
    value = at(0)
    for k in range(start, point):
        digit = at(data[k] - _ZERO)
        if value > (at(2**64 - 1) - digit) // at(10):
            seen = TEXT
        value = value * at(10) + digit
    seen |= BEYOND_FLOAT * (value > at(2**53)) | BEYOND_INT64 * (value >= at(2**63))
    if i < stop:
        signed = i + 1 < stop and (data[i + 1] == _MINUS) | (data[i + 1] == _PLUS)
        # Three digits with no sign are far likelier a hexadecimal id, such as 12e345.
        fits = 0 < stop - (i + 1 + signed) <= 2 + signed
        for k in range(i + 1 + signed, stop):
            fits &= _ZERO <= data[k] <= _ZERO + 9
        seen |= FRACTION if fits and (data[i] == _SMALL_E) | (data[i] == _CAPITAL_E) else TEXT
        seen |= UNSIGNED_EXPONENT * (not signed)
    return seen
