"""Anyone's raster as a Dataset that reads and decodes only what is asked of it."""

from typing import TYPE_CHECKING

from geobatch.errors import InputError
from geobatch.io import FileInfo, Location, find_files
from geobatch.io.ahead import map_all
from geobatch.readers.rasters.vrt import IS_VRT, Mosaic

if TYPE_CHECKING:
    import xarray as xr

_HEAD_BYTES = 1024
_TIFF = (b"II*", b"II+", b"MM\0")
_NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF\r\n")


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
    """
    return decode_dataset(
        open_stored(location), decode=decode, crs=crs, override_crs=override_crs, source=location
    )


def open_stored(location: Location) -> "xr.Dataset":
    """Like `open_dataset`, but with the numbers as they are stored, and no CRS settled."""
    from geobatch.readers.rasters.cubes import open_netcdf, open_zarr
    from geobatch.readers.rasters.geotiff import open_geotiff

    if location.stat() is None:
        return open_zarr(location)
    head = bytes(location.read(0, _HEAD_BYTES))
    if head.startswith(_TIFF):
        return open_geotiff(location)
    if head.startswith(_NETCDF):
        return open_netcdf(location)
    if IS_VRT.match(head):
        return open_geotiff(location, Mosaic(location))
    from geobatch.readers.formats import other_format

    raise InputError(
        f"{location} is {other_format(head) or 'not a TIFF file'}. A map must be a GeoTIFF, a VRT, "
        "a NetCDF file or a Zarr store. Convert other rasters with gdal_translate, or with "
        "xarray's to_zarr."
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
    if location.stat() is None:
        return sorted(find_files(location), key=lambda file: file.url)
    is_vrt = IS_VRT.match(bytes(location.read(0, _HEAD_BYTES)))
    sources = Mosaic(location).files if is_vrt else [location]

    def with_mask(source: Location) -> list[FileInfo]:
        return [*find_files(source), *filter(None, [source.at(f"{source.url}.msk").stat()])]

    found = map_all(with_mask, sources, max(source.requests_at_once for source in sources))
    return sorted((file for files in found for file in files), key=lambda file: file.url)
