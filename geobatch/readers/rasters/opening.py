"""Anyone's raster as a Dataset that reads and decodes only what is asked of it."""

import itertools
import re
from typing import TYPE_CHECKING, Literal

from geobatch.errors import InputError
from geobatch.io import FileInfo, Location, find_files
from geobatch.io.ahead import map_all
from geobatch.readers.rasters.vrt import IS_VRT, Mosaic

if TYPE_CHECKING:
    import xarray as xr

Format = Literal["tiff", "vrt", "netcdf", "zarr", "table"]

_HEAD_BYTES = 1024
_MARKS: dict[Format, re.Pattern[bytes]] = {
    "tiff": re.compile(rb"II[*+]|MM\0"),
    "vrt": IS_VRT,
    "netcdf": re.compile(rb"CDF[\x01\x02\x05]|\x89HDF\r\n"),
    "table": re.compile(rb"PAR1|ARROW1"),
}
_ZARR_DOCUMENTS = ("zarr.json", ".zgroup", ".zmetadata", ".zarray")
_TABLE_SUFFIXES = (".parquet", ".geoparquet", ".gpq", ".parq", ".pq", ".feather", ".arrow")


def open_dataset(
    location: Location,
    *,
    decode: str | None = None,
    crs: str | None = None,
    override_crs: bool = False,
) -> "xr.Dataset":
    """Open a GeoTIFF, VRT, NetCDF file or Zarr store lazily, without Dask.

    Values come decoded, with NaN for nodata. A GeoTIFF or VRT gives `band_data(band, y, x)`, whose
    bands are labelled with their descriptions, or else with numbers from 1. Each variable has the
    shape of the file's blocks in `encoding["preferred_chunks"]`, and `grid_of` gives the grid. The
    Dataset can be pickled, and read from several threads at once.

    A Parquet or Feather table, or a folder or pattern of them, gives `lon`, `lat` and its plain
    columns along `row`, and each list column of vectors as `<name>(row, <name>_feature)`.
    """
    if (kind := format_of(location)) == "table":
        from geobatch.readers.rasters.vector_tables import open_vector_table

        return decode_dataset(open_vector_table(location, crs, override_crs), decode=decode)
    stored = _open(location, kind)
    return decode_dataset(
        stored, decode=decode, crs=crs, override_crs=override_crs, source=location
    )


def open_stored(location: Location) -> "xr.Dataset":
    """Like `open_dataset` for a raster, but with the numbers as stored, and no CRS settled."""
    return _open(location, format_of(location))


def format_of(location: Location) -> Format | None:
    """Tell what lies there, if it is something that `open_dataset` opens."""
    from geobatch.readers.formats import suffix_of

    head = bytes(location.read(0, _HEAD_BYTES)) if location.stat() else None
    if head and (found := [kind for kind, mark in _MARKS.items() if mark.match(head)]):
        return found[0]
    # A web server may show a folder as a page.
    is_page = head is not None and head.lstrip().startswith(b"<")
    if (head is None or is_page) and any((location / name).stat() for name in _ZARR_DOCUMENTS):
        return "zarr"
    files = () if head is not None else itertools.chain(location.walk(), location.glob())
    return "table" if any(suffix_of(file.url) in _TABLE_SUFFIXES for file in files) else None


def _open(location: Location, kind: Format | None) -> "xr.Dataset":
    from geobatch.readers.formats import other_format
    from geobatch.readers.rasters.cubes import open_netcdf, open_zarr
    from geobatch.readers.rasters.geotiff import open_geotiff

    if kind in ("tiff", "vrt"):
        return open_geotiff(location, Mosaic(location) if kind == "vrt" else None)
    if kind == "netcdf":
        return open_netcdf(location)
    if kind == "zarr" or not (kind or location.stat()):
        return open_zarr(location)
    what = "a table" if kind else other_format(bytes(location.read(0, _HEAD_BYTES)))
    raise InputError(
        f"{location} is {what or 'not a TIFF file'}. A map must be a GeoTIFF, a VRT, a NetCDF file "
        "or a Zarr store. Convert other rasters with gdal_translate, or with xarray's to_zarr."
    )


def decode_dataset(
    stored: "xr.Dataset",
    *,
    decode: str | None = None,
    crs: str | None = None,
    override_crs: bool = False,
    source: object = "This Dataset",
) -> "xr.Dataset":
    """Turn what `open_stored` gave into what `open_dataset` gives."""
    from geobatch.readers.rasters.decoding import dequantised, unpacked
    from geobatch.readers.rasters.grids import raster_dims, with_crs

    dataset = dequantised(stored, decode)
    variables = dataset.data_vars.variables.items()
    dataset = dataset.assign({name: unpacked(variable) for name, variable in variables})
    return with_crs(dataset, crs, override_crs, source) if raster_dims(dataset) else dataset


def dataset_files(location: Location) -> list[FileInfo]:
    """List the files that decide a source's values: a store's, a VRT's sources, and any masks."""
    # A web server lists no folder, so only the metadata of its Zarr store can be watched.
    is_web = location.url.startswith(("http://", "https://"))
    if is_web and format_of(location) == "zarr":
        return list(filter(None, ((location / name).stat() for name in _ZARR_DOCUMENTS)))
    if location.stat() is None:
        return sorted(find_files(location), key=lambda file: file.url)
    is_vrt = IS_VRT.match(bytes(location.read(0, _HEAD_BYTES)))
    sources = Mosaic(location).files if is_vrt else [location]

    def with_mask(source: Location) -> list[FileInfo]:
        return [*find_files(source), *filter(None, [source.at(f"{source.url}.msk").stat()])]

    found = map_all(with_mask, sources, max(source.requests_at_once for source in sources))
    return sorted((file for files in found for file in files), key=lambda file: file.url)
