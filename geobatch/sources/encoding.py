"""Which encoding text is in."""

import codecs
import re
from itertools import islice

import pyarrow as pa

from geobatch.errors import InputError

SAMPLE_BYTES = 16 * 2**20
_OTHER_LATIN = ("cp1250", "cp1254", "cp1257")
_OTHER_SCRIPTS = (
    *("cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_TAKEN_AS = {
    "koi8-r": "cp1251",  # far rarer than capitals in Windows-1251, which look the same
    "euc_jis_2004": "euc-jp",  # GDAL knows only this name
}
_UTF_16 = ("utf-16", "utf-16-le", "utf-16-be")
_NOT_IN_1252 = b"\x81\x8d\x8f\x90\x9d"
_ASCII = bytes(range(128))
_WORD = re.compile(rb"(?<![@-\xff])[@-\x7f]*[\x80-\xff][@-\xff]*")
_WORDS = 20_000
# Western words have an accent here and there. Other scripts fill whole words with such bytes, or
# with pairs that start with what is a symbol in Windows-1252.
_SCRIPT = re.compile(rb"[\x80-\xff]{3,}|(?:[\x81-\x91\x93-\x9f\xa4-\xaf\xb5-\xbf][@-~]){2,}")
# Polish, Czech and Turkish letters that Windows-1252 would show as ³, ¹, ¾, ¿, ì or þ in a word.
_MISPLACED = re.compile(rb"[a-z][\xb3\xb9\xbe\xbf\xec\xfe][a-z]")


def detect_encoding(sample: bytes) -> str | None:
    """Return None for what is not text. Damaged UTF-8 is UTF-8, for its reader to refuse."""
    # Zeros mean UTF-16 or no text at all, unless they are only strays.
    if b"\0" in sample and (found := _choose(sample, "cp1252", _UTF_16)) != "cp1252":
        return found
    if sample.isascii() or sample.startswith(codecs.BOM_UTF8) or _is_mostly_utf_8(sample):
        return "utf-8"
    # chardet weighs only the first few kilobytes, which in a table are mostly digits.
    words = dict.fromkeys(word[0] for word in islice(_WORD.finditer(sample), _WORDS))
    text = b" ".join(word for word in words if len(set(word)) > 1)  # €€€ says nothing
    western = "iso8859-1" if any(byte in sample for byte in _NOT_IN_1252) else "cp1252"
    # It also takes many a Western name for Thai or Polish, so it is offered those only on a sign.
    if 2 * _count_high(b"".join(_SCRIPT.findall(text))) > max(_count_high(text), 6):
        return _choose(text, western, _OTHER_SCRIPTS)
    if len(_MISPLACED.findall(text)) > max(1, len(words) // 20):
        return _choose(text, western, _OTHER_LATIN)
    return western


def _choose(text: bytes, western: str, others: tuple[str, ...]) -> str | None:
    import chardet

    found = chardet.detect(
        text, include_encodings=(western, *others), no_match_encoding=western, compat_names=False
    )["encoding"]
    return found and _TAKEN_AS.get(name := codecs.lookup(found).name, name)


def _count_high(data: bytes) -> int:
    return len(data.translate(None, _ASCII))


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
