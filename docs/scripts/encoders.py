"""Write the parameter tables of docs/encoders.md and draw its pictures.

Run it from the repository: `python docs/scripts/encoders.py`. The pictures need Matplotlib,
rasterio and the geoclip package.
"""

import inspect
import io
import tempfile
from pathlib import Path
from typing import Literal, get_args, get_origin

import numpy as np

import geobatch as gb

DOCS = Path(__file__).parents[1]
MARKER = "<!-- The rest of this page is written by docs/scripts/encoders.py. -->"
TABLES = (
    "nerf rff rbf sinusoidal rotations cyclic h3 buckets bucket_cross geospatial_sdr coordinate_sdr"
)
TABLES += " region_lookup radial_counts neighbours distance raster_sample"
GLOBE, CITY = (-180, -90, 180, 90), (-0.1, -0.05, 0.1, 0.05)


def page():
    """Return the page as it should be."""
    prose = (DOCS / "encoders.md").read_text(encoding="utf-8").partition(MARKER)[0]
    return "\n".join([prose + MARKER, *map(_table, TABLES.split())])


def _table(name):
    kind = gb.encoders.encoder_class(name)
    lines = [f"\n### `{name}`\n", inspect.getdoc(kind), ""]
    lines += ["| Parameter | Default | Meaning |", "|---|---|---|"]
    for key, field in sorted(kind.model_fields.items(), key=lambda item: item[0] == "dtype"):
        if not field.repr:
            continue
        default = "" if field.default in (None, (), {}) else f"`{field.default!r}`"
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        shown = "required" if field.is_required() else default
        lines.append(f"| `{key}` | {shown} | {field.description}{listed} |")
    return "\n".join(lines) + ("\n" if name == TABLES.split()[-1] else "")


def _similarity(encoder, inputs):
    """Compare every point with the last one: 1 for the same vector, 0 for the farthest tenth."""
    values = encoder.encode(**inputs)
    if isinstance(encoder, gb.encoders.IndexEncoder):
        values = gb.interop.one_hot(encoder, values, sparse=False)
    squares = ((values[:-1] - values[-1]) ** 2).sum(axis=1)
    return 1 - squares / np.nanpercentile(squares, 90)


def _sheet(file, encoders, bounds, point):
    import matplotlib.pyplot as plt
    import shapely
    from PIL import Image

    west, south, east, north = bounds
    xs, ys = np.meshgrid(np.linspace(west, east, 200), np.linspace(north, south, 100))
    lon, lat = np.append(xs, point[0]), np.append(ys, point[1])
    plane = np.column_stack([lon, lat])
    known = {"lon": lon, "lat": lat, "coordinates": plane, "geometry": shapely.points(plane)}
    rows = -(-len(encoders) // 4)
    figure, panels = plt.subplots(rows, 4, figsize=(8.8, 1.35 * rows), layout="constrained")
    for panel in panels.flat:
        panel.set_axis_off()
    for panel, (title, encoder) in zip(panels.flat, encoders.items(), strict=False):
        values = _similarity(encoder, {name: known[name] for name in encoder.inputs})
        extent = west, east, south, north
        panel.imshow(
            values.reshape(xs.shape),
            plt.get_cmap("magma", 16),
            vmin=0,
            vmax=1,
            extent=extent,
            interpolation="nearest",
        )
        panel.plot(*point, "+", color="deepskyblue", markersize=5)
        panel.set_title(title, fontsize=9)
    figure.savefig(buffer := io.BytesIO(), dpi=100)
    Image.open(buffer).convert("RGB").quantize(32).save(DOCS / "images" / file, optimize=True)


def _city(folder):
    """Make up a town: its homes, its districts and a map of its land use."""
    import geopandas
    import rasterio
    import shapely

    random = np.random.default_rng(1)
    lon, lat = random.normal(0, (0.04, 0.025), (4000, 2)).T
    districts = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(np.c_[lon, lat][:60]))
    )
    incomes = {"income": random.normal(size=60)}
    geopandas.GeoDataFrame(incomes, geometry=districts, crs=4326).to_parquet(folder / "d.parquet")
    transform = rasterio.Affine(0.002, 0, -0.12, 0, -0.002, 0.06)
    with rasterio.open(
        folder / "use.tif", "w", "GTiff", 120, 60, 1, 4326, transform, "uint8"
    ) as file:
        file.write(random.integers(0, 4, (10, 20), np.uint8).repeat(6, 0).repeat(6, 1), 1)
    tile = {"region": CITY, "resolution": 0.02}
    chosen = {
        "space2vec_theory": {},
        "sphere_m": {},
        "nerf": {},
        "rff, sigma=2": {"sigma": 2, "frequencies": 1024},
        "rbf": {},
        "buckets, quantile": {"strategy": "quantile", "bins": 10},
        "bucket_cross, quantile": {"strategy": "quantile", "bins": 10},
        "sinusoidal, of lon": {"column": "lon", "scale": 0.001},
        "geospatial_sdr, 10 m/s": {"speed": 10, "scale": 100, "timestep": 120},
        "geospatial_sdr, 30 m/s": {"speed": 30, "scale": 100, "timestep": 120},
        "coordinate_sdr": {"scale": 0.002, "radius": 8},
        "region_lookup": {"path": folder / "d.parquet", "columns": "income"},
        "radial_counts": {},
        "raster_sample, shares": {
            "path": folder / "use.tif",
            "categorical": True,
            "patch": 7,
            "pooling": "mean",
        },
        "mpp, of a point": tile,
        "div, of a point": tile,
    }
    made = {title: gb.encoder(title.split(",")[0], **given) for title, given in chosen.items()}
    return {t: e.fit(lon=lon, lat=lat) if e.needs_fit else e for t, e in made.items()}


def draw():
    names = "direct cartesian3d wrap spherical_harmonics space2vec_grid space2vec_theory sphere_c"
    names += " sphere_c_plus sphere_m sphere_m_plus dfs nerf rff"
    globe = {name: gb.encoder(name) for name in names.split()}
    globe["rbf, over the globe"] = gb.encoder("rbf", placement="globe")
    globe |= {name: gb.encoder(name) for name in ("equal_earth", "geoclip")}
    _sheet("similarity-globe.png", globe, GLOBE, (150, 35))
    with tempfile.TemporaryDirectory() as folder:
        _sheet("similarity-city.png", _city(Path(folder)), CITY, (0.025, 0.014))


if __name__ == "__main__":
    (DOCS / "encoders.md").write_text(page(), encoding="utf-8")
    draw()
