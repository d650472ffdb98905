"""Blocks of a GeoTIFF under Zstandard, unpacked straight into an array.

GDAL would copy each twice more, and sort interleaved bands, which takes longer than unpacking.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from geobatch.io import Location
from geobatch.io.ahead import map_all

_PLAIN = {"COMPRESSION": {"ZSTD"}, "INTERLEAVE": {"BAND", "PIXEL", "TILE"}}
_PLAIN |= {"LAYOUT": {"COG"}, "PREDICTOR": {"1"}}

Window = tuple[tuple[int, ...], ...]


def read_block(
    location: Location, file: Any, bands: list[int], window: Window
) -> NDArray[Any] | None:
    """Return `(bands, rows, columns)`, or None if it takes GDAL to read that window."""
    (top, bottom), (left, right) = window
    height, width = file.block_shapes[0]
    if top % height or left % width or bottom - top > height or right - left > width:
        return None
    dtype = np.dtype(file.dtypes[0])
    if not _is_plain(file) or (dtype.itemsize > 1 and location.read(0, 2) != b"II"):
        return None
    by_pixel = file.tags(ns="IMAGE_STRUCTURE")["INTERLEAVE"] == "PIXEL"
    place = f"{left // width}_{top // height}"
    spans = [
        [file.get_tag_item(f"BLOCK_{key}_{place}", "TIFF", band) for key in ("OFFSET", "SIZE")]
        for band in ([1] if by_pixel else bands)
    ]
    if not all(map(all, spans)):  # a sparse file leaves blocks out
        return None
    planes = np.empty((len(spans), height, width, file.count if by_pixel else 1), dtype)

    def unpack(plane: int) -> bool:
        from compression import zstd

        from numcodecs import Zstd

        offset, size = map(int, spans[plane])
        if size > 2 * planes[plane].nbytes + 1024:  # no block grows so much
            return False
        packed = location.read_briefly(offset, offset + size)
        try:
            Zstd().decode(packed, planes[plane])
            # numcodecs checks the size only of a frame that does not state it.
            return zstd.get_frame_info(packed).decompressed_size in (None, planes[plane].nbytes)
        except RuntimeError, ValueError, zstd.ZstdError:
            return False  # GDAL says what is wrong, if anything is

    if not all(map_all(unpack, range(len(spans)), location.requests_at_once)):
        return None
    block = planes[:, : bottom - top, : right - left]
    if not by_pixel:
        return block[..., 0]
    chosen = slice(None) if bands == list(file.indexes) else np.subtract(bands, 1)
    return np.asarray(block[0][..., chosen]).transpose(2, 0, 1)


def _is_plain(file: Any) -> bool:
    """Tell that the unpacked bytes are the values: no predictor, colour model or odd bit depth."""
    structure = file.tags(ns="IMAGE_STRUCTURE")
    structure.pop("OVERVIEW_RESAMPLING", None)
    return (
        file.driver == "GTiff"
        and file.block_shapes[0][1] != file.width  # the last of its strips would be shorter
        and "COMPRESSION" in structure
        and all(value in _PLAIN.get(key, ()) for key, value in structure.items())
        and not file.tags(1, ns="IMAGE_STRUCTURE")
    )
