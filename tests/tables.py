"""A small table, as text and as the rows that it must give, and a larger one with features."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

import geobatch as gb

CLEAN = """\
id,name,lat,lon,price
1,Old Mill,40.64749,-73.97237,149.5
2,"Café, East",-33.86785,151.20732,1225.25
3,Harbour,51.5,-0.12776,80.0
"""
ROWS = {
    "lon": [-73.97237, 151.20732, -0.12776],
    "lat": [40.64749, -33.86785, 51.5],
    "valid": [True] * 3,
    "id": [1, 2, 3],
    "name": ["Old Mill", "Café, East", "Harbour"],
    "price": [149.5, 1225.25, 80.0],
}


def listings(rows=300, seed=0):
    """Homes in New York, with an index of their own and one that has no place."""
    random = np.random.default_rng(seed)
    places = random.uniform((-74.2, 40.5, 50, 20), (-73.7, 40.9, 300, 90), (rows, 4))
    frame = pd.DataFrame(places, columns=["longitude", "latitude", "price", "area"])
    frame.loc[3, "latitude"] = np.nan
    frame["kind"] = random.choice(["flat", "house"], rows)
    frame["time"] = pd.date_range("2024-01-01", periods=rows, freq="7h", tz="America/New_York")
    return frame.set_axis(random.permutation(rows) + 1000)


def many_features():
    """For `listings`: encoders that fit, that leave a row out, and that give every type."""
    halves = [shapely.box(-75, 40, -74, 41), shapely.box(-74, 40, -73.8, 41)]
    regions = gpd.GeoDataFrame({"side": ["west", "east"]}, geometry=halves, crs=4326)
    weights = Path(__file__).parent / "reference/satclip_siren.ckpt"
    return {
        "half": gb.encoder("wrap", dtype="float16"),
        "levels": gb.encoder("satclip", weights=weights, dtype="int8"),
        "cell": "bucket_cross",
        "bumps": gb.encoder("rbf", count=5),
        "count": "radial_counts",
        "near": gb.encoder("neighbours", k=3, values="area", target=True),
        "when": gb.encoder("cyclic", solar=True),
        "moving": gb.encoder("geospatial_sdr", w=5),
        "hexagon": "h3",
        "region": gb.encoder("region_lookup", path=regions, columns="side", ids=True),
    }
