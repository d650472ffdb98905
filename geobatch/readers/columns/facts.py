"""A column's type, settled from facts about all its parts, so that their order cannot matter."""

from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geobatch.coordinates import Floats
from geobatch.kernels import text
from geobatch.readers.columns import arrays

# How R, pandas, spreadsheets and databases write a missing value.
MISSING = (
    "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", r"\N"
)  # fmt: skip
_MISSING = arrays.texts(*MISSING)
_INFINITE = arrays.texts("inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity")
_BOOLEANS = arrays.texts("true", "false")
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FORMATTED = r"^[\s\p{Sc}(−-]*([1-9]|0\D|0\d[./-])(\d|[\pZ.,/:'-]|[A-Z][a-z]{2} )*[\p{Sc}%)]?$"
_TRIAL_CELLS = 64


class Facts(IntFlag):
    """What some cell of a column holds. The facts of two parts combine with `|`."""

    NONE = 0
    NUMBER = text.NUMBER
    TEXT = text.TEXT
    NEGATIVE = text.NEGATIVE
    FRACTION = text.FRACTION
    POINT = text.POINT
    COMMA = text.COMMA
    UNGROUPED = text.UNGROUPED  # a decimal mark that cannot be a thousands mark
    BEYOND_FLOAT = text.BEYOND_FLOAT  # an integer that float64 would round
    BEYOND_INT64 = text.BEYOND_INT64
    UNREAD = text.UNREAD  # a number that only Arrow can convert exactly
    UNSIGNED_EXPONENT = text.UNSIGNED_EXPONENT  # as in 12E3
    BOOLEAN = auto()
    DATE = auto()
    LOCAL_TIME = auto()
    ZONED_TIME = auto()
    NANOSECONDS = auto()
    FAR_TIME = auto()  # outside the years 1678 to 2261, which are all that xarray decodes
    UNTIDY = auto()  # spaces around a value, or a word for a missing one
    FORMATTED = auto()  # text that looks like numbers or dates, such as 1,234.5 or 01/02/2024
    GAP = auto()
    EMPTY = auto()  # text of no length that is not missing


MARKS = Facts.POINT | Facts.COMMA
_INFINITY = Facts.NUMBER | Facts.FRACTION | Facts.UNREAD
_TIMES = {
    Facts.DATE: pa.date32(),
    Facts.LOCAL_TIME: pa.timestamp("us"),
    Facts.ZONED_TIME: pa.timestamp("us", "UTC"),
    Facts.LOCAL_TIME | Facts.NANOSECONDS: pa.timestamp("ns"),
    Facts.ZONED_TIME | Facts.NANOSECONDS: pa.timestamp("ns", "UTC"),
}


def describe(values: pa.Array) -> Facts:
    """Return the facts about values that have a type already."""
    kind = values.type
    facts = Facts.GAP if values.null_count else Facts.NONE
    if values.null_count == len(values):
        return facts
    if arrays.is_text(kind) or arrays.is_bytes(kind):
        return facts if pc.min(pc.binary_length(values)).as_py() else facts | Facts.EMPTY
    if pa.types.is_integer(kind):
        facts |= Facts.BEYOND_INT64 if pc.max(values).as_py() >= 2**63 else 0
        return facts | (Facts.BEYOND_FLOAT if _largest(values) > 2**53 else 0)
    if pa.types.is_date(kind):
        return describe(values.cast(pa.timestamp("s")))
    if (pa.types.is_timestamp(kind) or pa.types.is_duration(kind)) and kind.unit != "ns":
        seconds = _largest(values.view(pa.int64())) / PER_SECOND[kind.unit]
        return facts | (Facts.FAR_TIME if seconds > 9.2e9 else 0)
    return facts


def _largest(integers: pa.Array) -> int:
    return int(max(map(abs, pc.min_max(integers).as_py().values())))


def marks_of(marks: str) -> Facts:
    return Facts(Facts.POINT * ("." in marks) | Facts.COMMA * ("," in marks))


def describe_cells(cells: pa.Array, *, marks: str) -> tuple[Facts, pa.Array]:
    """Return the facts about a file's cells, where numbers may use these decimal `marks`.

    The cells come back as integers if they are all such, since those can be spelt again exactly.
    """
    gaps = Facts.GAP if cells.null_count else Facts.NONE
    facts, numbers = read_numbers(cells)
    if facts | Facts.NEGATIVE == Facts.NUMBER | Facts.NEGATIVE:
        missing = np.isnan(numbers) if gaps else None
        whole = np.nan_to_num(numbers) if gaps else numbers
        return facts | gaps, arrays.from_numpy(whole.astype(np.int64), missing=missing)
    # Most text is known by its first cells, and Arrow is slow to fail on a whole column.
    if facts == Facts.TEXT and (facts := _describe_cells(cells[:_TRIAL_CELLS])) != Facts.TEXT:
        facts = _describe_cells(cells)
    if (
        facts & Facts.UNSIGNED_EXPONENT
        and not pc.any(pc.match_substring_regex(cells, r"E\d")).as_py()
    ):
        facts &= ~Facts.UNSIGNED_EXPONENT  # R and Julia write a thousand as 1e3
    if facts & (Facts.TEXT | MARKS & ~marks_of(marks)):
        facts = Facts.TEXT | formatted(cells)
    return facts | gaps, cells


def formatted(cells: pa.Array) -> Facts:
    """Tell whether text mostly looks like numbers or dates."""
    trial = cells[:_TRIAL_CELLS].drop_null()
    alike = arrays.flags(pc.match_substring_regex(trial, _FORMATTED))
    return Facts.FORMATTED if 2 * alike.sum() > len(trial) else Facts.NONE


def read_numbers(cells: pa.Array) -> tuple[Facts, Floats]:
    """Return facts, and values that hold unless those have TEXT or UNREAD."""
    numbers, (offsets, data) = np.empty(len(cells)), arrays.text_buffers(cells)
    if len(data) < 8:
        data = np.frombuffer(data.tobytes().ljust(8), np.uint8)
    return Facts(text.read_numbers(offsets, data, numbers)), numbers


def _describe_cells(cells: pa.Array) -> Facts:
    tidied = tidy(cells)
    facts = Facts.NONE if tidied.equals(cells) else Facts.UNTIDY
    if tidied.null_count:
        facts |= Facts.GAP
    present = tidied.drop_null()
    finite = present.filter(pc.invert(pc.is_in(present, value_set=_INFINITE)))
    if (numbers := read_numbers(finite)[0]) != Facts.TEXT:
        return facts | numbers | (_INFINITY if len(finite) < len(present) else 0)
    if pc.all(pc.is_in(pc.ascii_lower(present), value_set=_BOOLEANS)).as_py():
        return facts | Facts.BOOLEAN
    for fact, kind in _TIMES.items():
        if (times := try_cast(present, kind)) is not None:
            return facts | fact | describe(times)
    return Facts.TEXT


def try_cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        cells[:_TRIAL_CELLS].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def tidy(cells: pa.Array) -> pa.Array:
    """Trim the cells, and make null those that are blank or say that they are missing."""
    trimmed = pc.utf8_trim_whitespace(cells)
    return arrays.nullify(trimmed, arrays.to_numpy(pc.is_in(trimmed, value_set=_MISSING)))


def settle(facts: Facts, *, mark: Facts) -> pa.DataType:
    """Return the type that loses nothing of these cells. `mark` is the table's decimal mark."""
    if facts & Facts.TEXT:
        return pa.string()
    times = facts & (Facts.DATE | Facts.LOCAL_TIME | Facts.ZONED_TIME | Facts.NANOSECONDS)
    kinds = times | facts & (Facts.NUMBER | Facts.BOOLEAN)
    if kinds == Facts.NUMBER:
        return _settle_number(facts, mark)
    if kinds == Facts.BOOLEAN:
        return pa.bool_()
    if facts & Facts.FAR_TIME:
        return pa.string()
    return _TIMES.get(kinds & ~Facts.DATE if kinds & Facts.LOCAL_TIME else kinds, pa.string())


def _settle_number(facts: Facts, mark: Facts) -> pa.DataType:
    if facts & Facts.FRACTION:
        maybe_thousands = facts & MARKS & ~mark and not facts & Facts.UNGROUPED
        # Programs write a capital E with a sign, or among decimals. 12E3 is far likelier an id.
        maybe_ids = facts & Facts.UNSIGNED_EXPONENT and not facts & MARKS
        if maybe_thousands or maybe_ids or MARKS in facts or facts & Facts.BEYOND_FLOAT:
            return pa.string()
        return pa.float64()
    if facts & Facts.BEYOND_INT64:
        return pa.string() if facts & Facts.NEGATIVE else pa.uint64()
    return pa.int64()


def parse(cells: pa.Array, kind: pa.DataType, facts: Facts) -> pa.Array:
    """Convert cells to the type that was settled for them."""
    if arrays.is_text(kind) or not arrays.is_text(cells.type):
        return cells.cast(kind)
    if facts & Facts.UNTIDY:
        cells = tidy(cells)
    elif pa.types.is_floating(kind) and not facts & Facts.UNREAD:
        return arrays.from_numpy(read_numbers(cells)[1], missing=arrays.is_null(cells))
    return (with_decimal_points(cells) if facts & Facts.COMMA else cells).cast(kind)


def with_decimal_points(cells: pa.Array) -> pa.Array:
    validity, offsets, _ = cells.buffers()
    _, data = arrays.text_buffers(cells)
    swapped = pa.py_buffer(np.where(data == ord(","), np.uint8(ord(".")), data))
    buffers = [validity, offsets, swapped]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)
