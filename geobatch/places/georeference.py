"""A raster's place on Earth, three ways at once: GeoZarr, a CF grid mapping and cell centres."""

from collections.abc import Mapping, Sequence
from typing import Any

from geobatch.geometry.grid import Grid
from geobatch.quantise import SCALE_ATTRIBUTE
from geobatch.store.layout import Variable
from geobatch.store.metadata import OWN_FOLDER

GRID_MAPPING = "spatial_ref"

_SCHEMA = "https://raw.githubusercontent.com/zarr-conventions/{}/refs/tags/v0.1/schema.json"
_CONVENTIONS = [
    {"uuid": uuid, "name": name, "schema_url": _SCHEMA.format(name)}
    for name, uuid in [
        ("proj", "f17cb550-5864-4468-aeb7-f3180cfb622f"),
        ("spatial", "689b58e2-cf7b-45e0-9fff-9cfc0883d6b4"),
    ]
]
_GEOEMB = {"uuid": "61c12cc5-0e28-4056-999a-480cf3fb7e4c", "name": "geoemb:"}


def placing_attributes(grid: Grid) -> dict[str, Any]:
    """Return the attributes that change when a raster is cut."""
    a, b, c, d, e, f = grid.transform
    return {
        "spatial:transform": list(grid.transform),
        "spatial:shape": list(grid.shape),
        "spatial:bbox": list(grid.bounds),
        "GeoTransform": " ".join(map(repr, (c, a, b, f, d, e))),
    }


def geozarr_attributes(grid: Grid) -> dict[str, Any]:
    """For the root, and for each raster too: rioxarray sees only the object in hand."""
    return {
        "zarr_conventions": _CONVENTIONS,
        "proj:wkt2" if "[" in grid.crs else "proj:code": grid.crs,
        "spatial:dimensions": list(grid.dims),
        **{key: value for key, value in placing_attributes(grid).items() if "spatial:" in key},
        "spatial:registration": "pixel",
    }


def raster_attributes(grid: Grid) -> dict[str, Any]:
    return geozarr_attributes(grid) | {"grid_mapping": GRID_MAPPING, "coordinates": GRID_MAPPING}


def root_attributes(
    grid: Grid, rasters: Sequence[Variable], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """The `geoemb:` convention describes one embedding, so a store with several goes without."""
    embeddings = [raster for raster in rasters if raster.name == raster.feature]
    if len(embeddings) != 1:
        return geozarr_attributes(grid)
    [embedding] = embeddings
    attributes = geozarr_attributes(grid) | {
        "zarr_conventions": [_GEOEMB, *_CONVENTIONS],
        "geoemb:type": "pixel",
        "geoemb:dimensions": sizes[embedding.dims[0]],
        # A relative URL, to where the store keeps the encoder itself.
        "geoemb:model": f"{OWN_FOLDER}/",
        # A location encoder's only source is the coordinates themselves.
        "geoemb:source_data": ["http://www.opengis.net/def/crs/EPSG/0/4326"],
        "geoemb:data_type": embedding.dtype,
    }
    if scales := embedding.attributes.get(SCALE_ATTRIBUTE):
        attributes["geoemb:quantization"] = {
            "method": "per_pixel_scale",
            "original_dtype": "float32",
            "quantized_dtype": "int8",
            "scale": {"type": "array", "array_name": scales, "nodata": "NaN"},
        }
    return attributes


def coordinate_variables(grid: Grid) -> list[Variable]:
    """Declare the two axes and the grid mapping."""
    import pyproj

    crs = pyproj.CRS(grid.crs)
    axes = {axis["axis"]: axis for axis in crs.cs_to_cf()}
    mapping = crs.to_cf() | {"GeoTransform": placing_attributes(grid)["GeoTransform"]}
    return [
        *(
            Variable(
                name=dim, dims=(dim,), dtype="float64", attributes=axes[axis], origin="constant"
            )
            for dim, axis in zip(grid.dims, "YX", strict=True)
        ),
        Variable(name=GRID_MAPPING, dims=(), dtype="int32", attributes=mapping, origin="constant"),
    ]
