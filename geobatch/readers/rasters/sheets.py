"""The files that make up a map, and what must be known of each without opening it."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import xxhash

from geobatch.coordinates import WGS84, Box, check_degrees, transformer, whole_turn
from geobatch.geometry.grid import Grid, Transform
from geobatch.io import FileInfo, Location
from geobatch.readers.rasters.periods import Period
from geobatch.settings import Value

if TYPE_CHECKING:
    from geobatch.readers.rasters.files import Raster

_READ_BYTES = 2**23
_MAX_HASHED_BYTES = 2**28
_MAX_HASHED_FILES = 256
_BESIDE_A_MAP = (".xml", ".ovr", ".msk", ".tfw", ".wld", ".prj", ".json", ".zmetadata")
_EVERYWHERE = (-180.0, -90.0, 180.0, 90.0)


class Sheet(Value):
    """One file or store of a map."""

    url: str
    checksum: str
    crs: str
    transform: Transform
    shape: tuple[int, int]
    chunk_shape: tuple[int, int, int]
    chunk_bytes: int
    itemsize: int
    periods: tuple[Period, ...] = ()
    """One for each time step, if rows are matched to them."""

    @classmethod
    def of(cls, raster: "Raster", checksum: str) -> Self:
        grid, (height, width) = raster.grid, raster.grid.shape
        middle = np.reshape(grid.transform, (1, 2, 3)) @ (width / 2, height / 2, 1)
        check_degrees(middle, str(raster.location), turn=whole_turn(grid.crs))
        return cls(
            url=raster.location.url,
            checksum=checksum,
            crs=grid.crs,
            transform=grid.transform,
            shape=grid.shape,
            chunk_shape=raster.chunk_shape,
            chunk_bytes=raster.chunk_bytes,
            itemsize=raster.dtype.itemsize,
        )

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.crs, self.transform, self.shape)

    @property
    def box(self) -> Box:
        """Degrees that surely hold it. East is beyond 180 if it crosses the antimeridian."""
        height, width = self.shape
        corners = [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        x, y = np.reshape(self.transform, (2, 3)) @ corners
        box = x.min(), y.min(), x.max(), y.max()
        if self.crs != WGS84:
            box = transformer(self.crs, WGS84).transform_bounds(*box)
        west, south, east, north = box
        east += 360 * (east < west)
        # A large map's outline may leave the Earth, or wrap around it, and then says little.
        if not math.isfinite(sum(box)) or (self.crs != WGS84 and not self._is_modest(box)):
            return _EVERYWHERE
        across, up = (east - west) / 50 + 1e-6, (north - south) / 50 + 1e-6
        return west - across, south - up, east + across, north + up

    def _is_modest(self, box: Box) -> bool:
        a, b, _, d, e, _ = self.transform
        diagonal = math.hypot(*(np.abs([[a, b], [d, e]]) @ self.shape[::-1]))
        return diagonal < (whole_turn(self.crs) / 12 or 3e6) and box[3] - box[1] < 30


def matching_maps(location: Location) -> list[Location]:
    """Return the files, or else the Zarr stores, that a pattern matches. A mere path gives none."""
    if location.stat() or not set("*?[") & set(location.url) or location.children():
        return []
    urls = {file.url for file in location.glob() if not file.url.endswith(_BESIDE_A_MAP)} or {
        file.url.rpartition("/")[0]
        for root in ("zarr.json", ".zgroup")
        for file in (location / root).glob()
    }
    return list(map(location.at, sorted(urls)))


def is_small(files: Sequence[FileInfo]) -> bool:
    return sum(file.size for file in files) <= _MAX_HASHED_BYTES and len(files) <= _MAX_HASHED_FILES


def checksum(
    location: Location, files: Sequence[FileInfo], metadata: str, *, of_content: bool
) -> str:
    """Hash each file's size and its time or ETag or, if asked and the map is small, its content."""
    small = is_small(files)
    digest = xxhash.xxh3_128(metadata.encode())
    for file in files:
        digest.update(f"{file.url.removeprefix(location.url)} {file.size} ".encode())
        if of_content and small:
            for start in range(0, file.size, _READ_BYTES):
                digest.update(
                    location.at(file.url).read(start, min(start + _READ_BYTES, file.size))
                )
        else:
            digest.update(file.version.encode())
    return digest.hexdigest()
