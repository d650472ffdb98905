"""What osmium would get wrong in OpenStreetMap XML, as editors and compressors save it."""

import bz2
import gzip
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.parsers import expat

_BLOCK_BYTES = 2**20
_DELETION = re.compile(rb"""action\s*=\s*["']delete""")


def bzip2_to_gzip(path: str, folder: str) -> str:
    """osmium can lose the last of several bzip2 streams, and would unpack all for each pass."""
    copy = Path(folder, "extract.osm.gz")
    with _reading(), bz2.open(path) as source, gzip.open(copy, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target, _BLOCK_BYTES)
    return str(copy)


def survey(path: str, *, gzipped: bool) -> set[tuple[str, int]]:
    """Refuse a download that Overpass broke off, and find what an editor has marked as deleted.

    Return the initial and id of each such object. osmium passes over both kinds of mark.
    """
    deleted, has_deletions = set(), False

    def note(kind: str, attributes: dict[str, str]) -> None:
        if attributes.get("action") == "delete":
            deleted.add((kind[0], int(attributes.get("id", 0))))

    with _reading(), gzip.open(path) if gzipped else Path(path).open("rb") as file:
        # Searching is many times quicker than parsing, and few files have either.
        while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            if b"<remark> runtime error" in block:
                raise ValueError(
                    "it ends in an error from Overpass, which needs a smaller area or a longer "
                    "timeout"
                )
            has_deletions |= bool(_DELETION.search(block))
        if has_deletions:
            file.seek(0)
            parser = expat.ParserCreate()
            parser.StartElementHandler = note
            parser.ParseFile(file)
    return deleted


@contextmanager
def _reading() -> Iterator[None]:
    """Report a damaged file as osmium does."""
    try:
        yield
    except (EOFError, OSError, zlib.error, expat.ExpatError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the file's
            raise
        raise ValueError(error) from None
