"""A row is placed by its own coordinates, with their hemispheres and their SRID."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

from geobatch.errors import InputError
from geobatch.query.points import Points
from geobatch.readers.columns.names import coordinate_pairs
from geobatch.readers.table.source import read_points


def places(table):
    return list(zip(table["lon"].to_pylist(), table["lat"].to_pylist(), strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "{}_error",
        "{}Err",
        "{} (uncertainty)",
        "std_{}",
        "delta_{}",
        "{}_max",
        "{}_resolution",
        "sin_{}",
        "{}_offset_m",
    ],
)
def test_a_pair_that_describes_a_place_is_not_one(name):
    pair = [name.format("lon"), name.format("lat")]
    assert coordinate_pairs(["north", "east", *pair]) == []
    assert coordinate_pairs([*pair, "longitude", "latitude"]) == [("longitude", "latitude")]


def test_a_doubtful_pair_is_neither_taken_nor_overlooked(read):
    remarks = ['lon[unit="degrees_east"]', "lat (range -90 to 90)"]
    assert coordinate_pairs(remarks) == [tuple(remarks)]
    box = ["min_lon", "min_lat", "max_lon", "max_lat"]
    assert coordinate_pairs([*box, "lon", "lat"]) == [("lon", "lat")]
    assert coordinate_pairs(box[:2]) == coordinate_pairs(["lon_acc", "lat_acc"]) == []
    with pytest.raises(InputError, match="several pairs"):
        read("lat_deg,lat_min,lon_deg,lon_min\n1,30,2,30\n")
    with pytest.raises(InputError, match="Give `lon` and `lat`"):
        read("event,north,east,lat_error,lon_error\n1,48.1,11.5,0.5,0.4\n")


@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize(
    "header",
    [
        "Latitude,N/S,Longitude,E/W",
        "GPSLatitude,GPSLatitudeRef,GPSLongitude,GPSLongitudeRef",
        "Latitude,lat_dir,Longitude,long_dir",
        "lat,hemisphere,lon,hemisphere",
        "start_lat,start_lat_ns,start_lon,start_lon_ew",
        "lat,dir,lon,dir",
        "lat,,lon,",
        "lat,latdir,lon,londir",
        "LAT,LATNS,LONG,LONGEW",
        "latitude,lathem,longitude,lonhem",
        "lat,lat_sign,lon,lon_sign",
        "lat,lat_h,lon,lon_h",
        "Latitude,Lat_Card,Longitude,Long_Card",
        "lat,lat_polar,lon,lon_meridian",
        "lat,N,lon,E",
    ],
)
def test_hemispheres_are_applied(read, header, sign):
    table = read(f"{header}\n{sign}33.5,S,{sign}70.5,west\n11.5,n,21.5,E\n1,,-2,\n")
    assert places(table) == [(-70.5, -33.5), (21.5, 11.5), (-2, 1)]


def test_hemispheres_in_other_layouts(read):
    assert places(read("3,S,7,W\n", lon=3, lat=1)) == [(-7, -3)]
    assert places(read("lat,lon,NS,EW\n3,7,S,W\n")) == [(-7, -3)]
    trip = "a_lat,NS,a_lon,EW,b_lat,NS,b_lon,EW\n1,N,2,E,3,S,4,W\n"
    assert places(read(trip, lon="a_lon", lat="a_lat")) == [(2, 1)]
    assert places(read(trip, lon="b_lon", lat="b_lat")) == [(-4, -3)]
    frame = pd.DataFrame({"lon_ref": ["W"], "id": 1, "n": 2, "lon": 7, "lat": 3})
    assert places(read_points(frame)) == [(-7, 3)]


@pytest.mark.parametrize(
    "content",
    [
        "lat,lon,N,E\n3,7,S,W",
        "lath,lonh,id,x,lat,lon\nS,W,1,2,3,7",
        "lat,lon,lat_source,lat_a,lon_b\n3,7,gps,S,W",
        "lat,lon,lat_sign,lon_sign\n3,7,-,-1",
    ],
)
def test_the_cells_tell_a_hemisphere_where_the_name_says_little(read, content):
    assert places(read(content)) == [(-7, -3)]


def test_a_sign_may_be_a_number():
    frame = pd.DataFrame({"lat": 3, "lon": 7, "lat_sign": [-1, 1], "lonsign": [1.0, -1.0]})
    assert places(read_points(frame)) == [(7, -3), (-7, 3)]


def test_other_letters_are_no_hemispheres(read):
    assert places(read("lat,lon,direction,wind_dir\n3,7,W,S\n")) == [(7, 3)]
    assert places(read("lat,lon,lat_ref,lon_ref\n3,7,4,-8\n")) == [(7, 3)]
    assert places(read("lat,lon,n,lat_ok\n-3,7,12,N\n")) == [(7, -3)]
    assert places(read("lat,lon,lat_q\n3,7,S\n3,7,A\n3,7,B\n")) == [(7, 3)] * 3
    assert places(read("lat,lon,to_lat,to_lat_dir,to_lat_h\n3,7,4,S,S\n")) == [(7, 3)]
    utm = read("easting,northing,hemisphere\n500000,9000000,S\n", crs="EPSG:32733")
    np.testing.assert_allclose(places(utm), [(15, -9.0465)], atol=1e-3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lat,N/S,lon,E/W\n-3,N,7,E", "contradict"),
        ("lat,N/S,lon,E/W\n3,N,290,W", "contradict"),
        ("lat,N/S,lon,E/W\n3,N,7,O", "no hemisphere"),  # Ost or oeste
        ("lat,one,lon,other\n35,S,97,W", "may or may not"),
        ("lat,lon,well,township,N/S\n35,-97,a,12,S", "may or may not"),
    ],
)
def test_an_unclear_hemisphere_is_refused(read, content, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        read(content)


def ewkb(srid, **options):
    point = shapely.set_srid(shapely.Point(0, 50, 9), srid)
    return shapely.to_wkb(point, include_srid=True, **options)


@pytest.mark.parametrize(
    "cell",
    [
        ewkb(4807),
        ewkb(4807, byte_order=0),
        ewkb(4807, hex=True),
        "\\x" + ewkb(4807, hex=True, byte_order=0).lower(),
        "SRID=4807;POINT (0 50)",
        shapely.set_srid(shapely.Point(0, 50), 4807),
    ],
)
def test_an_srid_is_honoured(cell):
    frame = pd.DataFrame({"geom": [cell, None]})
    for options in ({}, {"crs": 4807}):  # grads from Paris
        np.testing.assert_allclose(places(read_points(frame, **options))[0], (2.337, 45), atol=1e-3)
    with pytest.raises(InputError, match=r"SRID 4807, but .* says EPSG:4326"):
        read_points(frame, crs=4326)


def test_an_srid_is_never_guessed(read, tmp_path):
    with pytest.raises(InputError, match="mixes shapes"):
        read(f"id,geom\n1,{ewkb(4807, hex=True)}\n2,POINT (1 2)\n")
    with pytest.raises(InputError, match="unknown SRID 999999"):
        read("id,geom\n1,SRID=999999;POINT (1 2)\n")
    assert places(read("id,geom\n1,SRID=999999;POINT (1 2)\n", crs=4326)) == [(1, 2)]
    geo = '{"primary_column": "geom", "columns": {"geom": {"encoding": "WKB"}}}'
    table = pa.table({"geom": [ewkb(4807)]}, metadata={"geo": geo})
    pq.write_table(table, tmp_path / "degrees.parquet")
    with pytest.raises(InputError, match="SRID 4807, but the file"):
        read_points(tmp_path / "degrees.parquet")


def test_a_shape_split_at_180_has_its_centroid_there(tmp_path):
    halves = [
        shapely.MultiPolygon([shapely.box(west, -18, 180, -16), shapely.box(-180, -18, -179, -16)])
        for west in (179, 177)
    ]
    frame = gpd.GeoDataFrame(geometry=[*halves, shapely.box(10, 10, 12, 12)], crs=4326)
    for name in ("split.geojson", "split.shp"):
        frame.to_file(tmp_path / name)
    for source in (frame, tmp_path / "split.geojson", tmp_path / "split.shp"):
        lon, lat = np.transpose(places(read_points(source, centroids=True)))
        np.testing.assert_allclose([lon % 360, lat], [[180, 179, 11], [-17, -17, 11]])


def test_a_wide_box_in_a_shapefile_is_not_taken_the_short_way(tmp_path):
    frame = gpd.GeoDataFrame(geometry=[shapely.box(-170, -60, 170, 60)], crs=4326)
    assert places(read_points(frame, centroids=True)) == [(0, 0)]
    frame.to_file(tmp_path / "wide.shp")
    with pytest.raises(InputError, match="antimeridian"):
        read_points(tmp_path / "wide.shp", centroids=True)


def test_unsigned_coordinates_are_kept_as_written(read):
    assert read("lat,N/S,lon,E/W\n3,S,7,W\n")["lat_input"].to_pylist() == [3]


def test_a_sampled_frame_has_its_hemispheres_applied():
    frame = pd.DataFrame({"lat": [3], "N/S": "S", "lon": [7], "E/W": "W"})
    points = Points.of(frame, lon=None, lat=None, crs=None)
    np.testing.assert_array_equal(points.to("EPSG:4326"), [[-7], [-3]])
