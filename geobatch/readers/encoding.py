"""Which encoding text is in."""

import codecs
import re
from itertools import islice

import pyarrow as pa

from geobatch.errors import InputError

SAMPLE_BYTES = 16 * 2**20
_USUAL = ("utf-16", "utf-16-le", "utf-16-be", "cp1252", "iso8859-1")
_OTHERS = (
    *("cp1250", "cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_TAKEN_AS = {
    "koi8-r": "cp1251",  # far rarer than capitals in Windows-1251, which look the same
    "euc_jis_2004": "euc-jp",  # GDAL knows only this name
}
_WORD = re.compile(rb"(?<![@-\xff])[@-\x7f]*[\x80-\xff][@-\xff]*")
_WORDS = 20_000
# What Windows-1252 would show as four accents in a row, or with ³, ¹, ¾ or ¿ within a word.
_NOT_WESTERN = re.compile(rb"([\x80-\xff])(?!\1)[\x80-\xff]{3}|[a-z][\xb3\xb9\xbe\xbf][a-z]")


def detect_encoding(sample: bytes) -> str | None:
    """Return None for what is not text. Damaged UTF-8 is UTF-8, for its reader to refuse."""
    import chardet

    if b"\0" not in sample:
        if _is_mostly_utf_8(sample):
            return "utf-8"
        # chardet weighs only the first 16 KiB, which in a table are mostly digits.
        sample = b" ".join(
            dict.fromkeys(word[0] for word in islice(_WORD.finditer(sample), _WORDS))
        )
    # Offered every encoding, it takes one in ten tables of Western names for something else.
    offered = _USUAL + _OTHERS * bool(_NOT_WESTERN.search(sample))
    found = chardet.detect(
        sample, include_encodings=offered, prefer_superset=True, compat_names=False
    )["encoding"]
    return found and _TAKEN_AS.get(name := codecs.lookup(found).name, name)


def _is_mostly_utf_8(sample: bytes) -> bool:
    """Text in another encoding seldom holds a valid UTF-8 character by chance."""
    is_whole = len(sample) < SAMPLE_BYTES  # or else it may end within a character
    text = codecs.utf_8_decode(sample, "replace", is_whole)[0]
    bad = text.count("\ufffd") and text.count("\ufffd") - sample.count("\ufffd".encode())
    if not bad:
        return True
    by_chance = len(re.findall("[\u0240-\u02ff\u0700-\u07ff]", text))  # É or ß before a quote
    return len(text) - len(text.encode("ascii", "ignore")) - bad - by_chance >= bad


def encoding_note(sample: bytes, encoding: str) -> str:
    """Show a cell as an encoding that was detected gives it, so that a reader can check it."""
    text = sample.decode(encoding, "ignore")
    at = found.start() if (found := re.search(r"[^\0-\x7f\ufeff]", text)) else 0
    before, after = (re.split(r'[,;|"\t\r\n]', part) for part in (text[:at][-20:], text[at:][:30]))
    cell = (before[-1] + after[0]).strip("\ufeff ")
    return f"{encoding} was detected, and gives {cell!r}. If that is garbled, set `encoding`."


def checked_text(batch: pa.RecordBatch, file: object) -> pa.RecordBatch:
    """Refuse text that is not UTF-8, which GDAL and Parquet both pass on as if it were."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        values = column.dictionary if pa.types.is_dictionary(column.type) else column
        if values.type in (pa.string(), pa.large_string()):
            try:
                values.validate(full=True)
            except pa.ArrowInvalid:
                raise InputError(
                    f"The column {name!r} of {file} holds text that is not UTF-8. Save it as "
                    "UTF-8 or, for a shapefile, name its encoding in a .cpg file."
                ) from None
    return batch
