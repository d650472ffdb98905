"""Which encoding text is in."""

import codecs

import pyarrow as pa

from geobatch.errors import InputError

SAMPLE_BYTES = 16 * 2**20
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def detect_encoding(sample: bytes) -> str | None:
    """Return None for what is not text."""
    import chardet

    found = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=_ENCODINGS, no_match_encoding="cp1252"
    )["encoding"]
    return "utf-8" if found == "ascii" else found and codecs.lookup(found).name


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
