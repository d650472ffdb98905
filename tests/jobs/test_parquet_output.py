"""An output that ends in .parquet holds what an export of the job's store would."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import geobatch as gb
from geobatch.errors import InputError, SettingsError
from geobatch.io import locate, remote
from geobatch.query import output
from geobatch.readers.rasters import cache
from tests.rasters import centres, write_tiff
from tests.tables import listings, many_features

HOMES = listings()


def assert_like_an_export(job, folder):
    job.run(folder / "store.zarr", progress=False).geobatch.export(folder / "export.parquet")
    assert job.run(folder / "out" / "direct.parquet", progress=False) is None
    assert [file.name for file in (folder / "out").iterdir()] == ["direct.parquet"]
    found, expected = map(pq.read_table, (folder / "out/direct.parquet", folder / "export.parquet"))
    assert found.schema.equals(expected.schema, check_metadata=True)
    pd.testing.assert_frame_equal(found.to_pandas(), expected.to_pandas(), check_exact=True)
    return pq.ParquetFile(folder / "out/direct.parquet")


def test_it_equals_an_export_and_is_written_in_blocks(tmp_path):
    awkward = {
        "id": pd.array([None, *range(2**60, 2**60 + len(HOMES) - 1)], "Int64"),
        "a/b": [None, "", *"x" * (len(HOMES) - 2)],
        "valid": True,
    }
    options = {"columns": {"target": "price"}, "track": "kind", "chunk_size": 2**10}
    features = many_features()
    job = gb.TableJob(HOMES.assign(**awkward), features=features, block_size=2**13, **options)
    assert assert_like_an_export(job, tmp_path).num_row_groups > 2


def test_shapes_give_geoparquet(tmp_path):
    points = gpd.points_from_xy([1e6, 2e6], [0, 1e6], crs=3857)
    assert_like_an_export(gb.TableJob(gpd.GeoDataFrame(geometry=points), features="wrap"), tmp_path)
    assert gpd.read_parquet(tmp_path / "out/direct.parquet").geometry.values.equals(points)


def test_derived_rows(tmp_path, build):
    source = build(gb.TableJob(HOMES, features="sphere_m"))
    features = {"pc": gb.encoder("pca", components=2), "k": gb.encoder("kmeans", clusters=3)}
    assert_like_an_export(gb.DeriveJob(source, features=features), tmp_path)


def test_a_map_that_does_not_fit_in_memory(tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr(cache, "THREAD_BYTES", 2**12)
    random = np.random.default_rng(0)
    encoder = gb.encoder(
        "raster_sample", path=write_tiff(tmp_path / "a.tif", random.random((99, 99)))
    )
    assert encoder.blocks
    spots = pd.DataFrame(centres(*random.integers(99, size=(2, 9000))))
    assert_like_an_export(gb.TableJob(spots, features=encoder, **small_blocks), tmp_path)


class Failing(gb.Encoder):
    @property
    def feature_names(self):
        return ["zero"]

    def _fill(self, out, *, lon, lat):
        if (lat > 80).any():
            raise InputError("Too far north.")
        out[:] = 0


def test_a_failure_leaves_what_was_there(tmp_path, small_blocks):
    frame = pd.DataFrame({"lon": 0.0, "lat": np.linspace(0, 81, 20_000)})
    job, path = gb.TableJob(frame, features=Failing(), **small_blocks), tmp_path / "out.parquet"
    with pytest.raises(InputError, match="Too far north"):
        job.run(path, progress=False)
    assert not list(tmp_path.iterdir())
    path.write_text("mine")
    with pytest.raises(SettingsError, match="exists"):
        job.run(path, progress=False)
    with pytest.raises(InputError, match="Too far north"):
        job.run(path, overwrite=True, progress=False)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["disk", "bucket", "bucket, in parts"])
def test_a_file_is_replaced_only_on_request(tmp_path, s3, monkeypatch, place):
    if place.endswith("parts"):
        monkeypatch.setattr(remote, "_WHOLE_UPLOAD_BYTES", 0)
        monkeypatch.setattr(remote, "_PART_BYTES", 5 * 2**20)
    target = locate(f"{tmp_path if place == 'disk' else s3.url}/out.parquet")
    rows = np.random.default_rng(0).uniform(0, 80, (250_000 if "parts" in place else 9, 2))
    job = gb.TableJob(pd.DataFrame(rows, columns=["lon", "lat"]), features="wrap")
    write = output.write_parquet
    with monkeypatch.context() as patch:  # someone else's file appears while the job runs
        patch.setattr(output, "write_parquet", lambda *given: [write(*given), target.write(b"x")])
        with pytest.raises(SettingsError, match="exists"):
            job.run(target.url, progress=False)
    assert target.read() == b"x"
    job.run(target.url, overwrite=True, progress=False)
    with target.open() as file:
        np.testing.assert_array_equal(pq.read_table(file)["lat"], rows[:, 1])


def test_what_cannot_be_parquet_is_refused(tmp_path, build):
    HOMES.to_parquet(source := tmp_path / "in.parquet")
    job, path = gb.TableJob(source, features="wrap"), tmp_path / "out.parquet"
    with pytest.raises(SettingsError, match="is an input of this job"):
        job.run(source, overwrite=True)
    with pytest.raises(SettingsError, match="One machine writes"):
        job.run(path, client=tmp_path / "scheduler.json")
    with pytest.raises(SettingsError, match="submitted job writes a Zarr store"):
        job.submit(path)
    grid = gb.GridJob(resolution=30, features="wrap")
    for other in (grid, gb.DeriveJob(build(grid), features=gb.encoder("pca", components=1))):
        with pytest.raises(SettingsError, match="Only rows"):
            other.run(path)
    assert list(tmp_path.iterdir()) == [source]


def test_commands_and_pipeline_files(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HOMES.to_csv("in.csv", index=False)
    status, printed, _ = cli("table", "in.csv", "-e", "wrap", "-o", "a.parquet", "--json")
    assert status == 0
    assert json.loads(printed)["summary"]["missing in wrap"].startswith("1 of 300")
    text = 'output = "b.parquet"\ntable.path = "in.csv"\nfeatures.wrap.encoder = "wrap"'
    (tmp_path / "job.toml").write_text(text)
    assert [cli("run", "job.toml", *more)[0] > 0 for more in ([], [], ["--overwrite"])] == [0, 1, 0]
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), pd.read_parquet("b.parquet"))
