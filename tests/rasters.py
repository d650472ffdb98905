"""Rasters as other people save them, and stand-ins for the published embeddings."""

import numpy as np
import rasterio
import xarray as xr
import zarr
from pyproj import Transformer

UTM = "EPSG:32613"
NORTH_UP = rasterio.Affine(10, 0, 418_080, 0, -10, 4_423_680)
SOUTH_UP = rasterio.Affine(10, 0, 418_080, 0, 10, 4_423_680)


def write_tiff(path, values, transform=NORTH_UP, crs=UTM, names=None, tags=None, **profile):
    values = values if values.ndim == 3 else values[None]
    count, height, width = values.shape
    size = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    blocks = {"driver": "GTiff", "tiled": True, "blockxsize": 16, "blockysize": 16}
    scaling = {key: profile.pop(key) for key in ("scales", "offsets") if key in profile}
    with rasterio.open(path, "w", crs=crs, transform=transform, **size | blocks | profile) as file:
        file.write(values)
        file.update_tags(**tags or {})
        for key, value in (scaling | ({"descriptions": names} if names else {})).items():
            setattr(file, key, value)
    return path


def centres(rows, columns, transform=NORTH_UP, crs=UTM):
    """Return cells' longitudes and latitudes, by rasterio and pyproj alone."""
    x, y = rasterio.transform.xy(transform, rows, columns)
    lon, lat = Transformer.from_crs(crs, 4326, always_xy=True).transform(x, y)
    return {"lon": lon, "lat": lat}


def unit_vectors(*shape, axis=0, seed=0):
    vectors = np.random.default_rng(seed).normal(size=shape)
    return vectors / np.linalg.norm(vectors, axis=axis, keepdims=True)


def alphaearth_levels(vectors):
    return np.rint(np.sign(vectors) * np.sqrt(np.abs(vectors)) * 127.5).astype(np.int8)


def alphaearth_values(levels):
    return np.where(levels == -128, np.nan, np.sign(levels) * (levels / 127.5) ** 2)


def write_alphaearth(path, height=40, width=50):
    """South-up, band by band, with a corner of nodata. Return the decoded values."""
    levels = alphaearth_levels(unit_vectors(64, height, width))
    levels[:, :3, :4] = -128
    names = [f"A{band:02}" for band in range(64)]
    write_tiff(path, levels, SOUTH_UP, names=names, nodata=-128, interleave="band", compress="zstd")
    return alphaearth_values(levels)


def write_tessera(path, *, geoemb=True):
    """One zone of two years, south of the equator. Return its decoded values."""
    vectors = 5 * unit_vectors(2, 128, 20, 24, axis=1)
    scales = (np.abs(vectors).max(axis=1) / 127).astype(np.float32)
    levels = np.rint(vectors / scales[:, None]).astype(np.int8)
    scales[:, 0, 0], scales[1, 5:, 20:] = np.nan, np.inf  # water, and not yet written
    rule = {"type": "array", "array_name": "scales", "nodata": "+inf"}
    about = {
        "geoemb:type": "pixel",
        "geoemb:data_type": "int8",
        "geoemb:spatial_layout": "utm_zones",
        "geoemb:quantization": {"method": "per_pixel_scale", "scale": rule},
    }
    root = zarr.open_group(path, mode="w", attributes=about if geoemb else {})
    zone = root.create_group("utm33", attributes={"proj:code": "EPSG:32633"})
    arrays = {
        "embeddings": (("time", "band", "y", "x"), levels, (1, 128, 8, 8)),
        "scales": (("time", "y", "x"), scales, (1, 8, 8)),
        "time": (("time",), np.array([2023, 2024], np.int32), (2,)),
        "y": (("y",), -1_000_005.0 - 10 * np.arange(20), (20,)),
        "x": (("x",), 500_005.0 + 10 * np.arange(24), (24,)),
    }
    for name, (dims, values, chunks) in arrays.items():
        shards = (*chunks[:-2], 16, 16) if values.ndim > 1 else None
        zone.create_array(name, data=values, chunks=chunks, shards=shards, dimension_names=dims)
    return levels * np.where(np.isfinite(scales), scales, np.nan)[:, None]


def climate():
    """South-up, on 0..360, with a time axis, a gap, and packing."""
    values = np.random.default_rng(0).integers(-3000, 3000, (3, 18, 36)) / 100
    values[1, 4, 30] = np.nan
    coordinates = {
        "time": np.array(["2024-01-01", "2024-02-01", "2024-03-01"], "M8[ns]"),
        "latitude": np.arange(-85.0, 90, 10),
        "longitude": np.arange(0.0, 360, 10),
    }
    dataset = xr.Dataset({"t": (tuple(coordinates), values)}, coordinates)
    dataset["t"].encoding = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32767}
    return dataset


def vrt_text(sources, width, height, bands=1):
    """A mosaic of float32 sources, each given as its name, its first column and its width."""

    def source(name, band, left, across):
        box = f'yOff="0" xSize="{across}" ySize="{height}"'
        relative = int(not name.startswith("/"))
        return (
            f'<SimpleSource><SourceFilename relativeToVRT="{relative}">{name}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" {box}/>'
            f'<DstRect xOff="{left}" {box}/></SimpleSource>'
        )

    layers = (
        f'<VRTRasterBand dataType="Float32" band="{band}"><NoDataValue>nan</NoDataValue>'
        f"{''.join(source(name, band, *span) for name, *span in sources)}</VRTRasterBand>"
        for band in range(1, bands + 1)
    )
    return (
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>{UTM}</SRS>'
        f"<GeoTransform>{', '.join(map(str, NORTH_UP.to_gdal()))}</GeoTransform>"
        f"{''.join(layers)}</VRTDataset>"
    )
