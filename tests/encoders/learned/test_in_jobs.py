"""Learned and user-defined encoders through whole jobs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

import geobatch as gb
from tests.devices import TORCH_DEVICES

ROOT = Path(__file__).parents[3]

PLUGIN = '''
import numpy as np
import geobatch as gb

class Daylight(gb.Encoder):
    """How far a place is from the equator, in tropics."""

    name = "daylight"
    tilt: float = 23.44

    @property
    def feature_names(self):
        return ["tropics"]

    def _fill(self, out, /, *, lon, lat):
        out[:, 0] = np.abs(lat) / self.tilt
'''

ON_WORKER_PROCESSES = """
if __name__ == "__main__":
    from distributed import Client

    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        gb.GridJob(resolution=60, features=Daylight(tilt=30)).run("out.zarr", client=client)
"""


def python(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_land_masked_geoclip_pipeline(geoclip_weights, tmp_path):
    land = shapely.MultiPolygon(
        [shapely.Point(20.1, 0.2).buffer(4), shapely.box(1.1, 51.1, 1.2, 51.2)]
    )
    geopandas.GeoSeries([land], crs=4326).to_file(tmp_path / "ne_50m_land.shp")
    files = shutil.make_archive(tmp_path.with_suffix(".land"), "zip", tmp_path)
    (tmp_path / "data").mkdir()
    shutil.move(files, tmp_path / "data/ne_50m_land.zip")
    weights = Path(shutil.copy(geoclip_weights, tmp_path))
    text = (ROOT / "pipelines/geoclip_land.toml").read_text()
    (tmp_path / "land.toml").write_text(f'{text}weights = "{weights.name}"\n')

    gb.load_pipeline(tmp_path / "land.toml").run(tmp_path / "out.zarr")
    weights.unlink()

    ds = gb.open(tmp_path / "out.zarr")
    stored = ds.geobatch.encoder("geoclip")
    assert np.isnan(ds.geoclip.sel(lon=-150.25, lat=0.25)).all()
    ds = ds.sel(lon=slice(0, 30), lat=slice(55, -10))
    lon, lat = np.meshgrid(ds.lon, ds.lat)
    touched = shapely.intersects(land, shapely.box(lon - 0.25, lat - 0.25, lon + 0.25, lat + 0.25))
    np.testing.assert_array_equal(ds.geoclip[0].notnull(), touched)
    decoded = ds.geoclip.values[:, touched].T
    exact = stored.encode(lon=lon[touched], lat=lat[touched])
    np.testing.assert_array_equal(
        exact, gb.encoder("geoclip").encode(lon=lon[touched], lat=lat[touched])
    )
    lengths = np.linalg.norm(decoded, axis=1) * np.linalg.norm(exact, axis=1)
    assert ((decoded * exact).sum(axis=1) / lengths).min() >= 0.999


def test_a_job_needs_no_pytorch(reference, tmp_path):
    weights = reference / "satclip_siren_l40.ckpt"
    words = ["grid", "--resolution", "10", "-e", f"satclip:weights={weights}", "-o", "out.zarr"]
    script = (
        f"import sys; sys.modules['torch'] = None; from geobatch.cli import main; main({words})"
    )
    python(tmp_path, "-c", script)
    ds = gb.open(tmp_path / "out.zarr")
    expected = gb.encoder("satclip", weights=weights).encode_grid(lon=ds.lon, lat=ds.lat)
    np.testing.assert_array_equal(ds.satclip, expected)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_job_on_a_device_agrees_with_the_cpu_and_verifies(dtype, device, reference, build):
    encoder = gb.encoder("satclip", weights=reference / "satclip_siren_l40.ckpt")
    job = gb.GridJob(resolution=2, features=encoder.replace(dtype=dtype, device=device))
    ds = gb.open(path := build(job))
    expected = encoder.encode_grid(lon=ds.lon, lat=ds.lat)
    tolerance = {"float32": 1e-5, "float16": 1e-3, "int8": 1 / 250}[dtype] * abs(expected).max()
    np.testing.assert_allclose(ds.satclip, expected, rtol=0, atol=tolerance)
    assert (verdict := gb.verify(path))
    assert verdict.recomputed


def test_an_installed_encoder_works_from_toml(tmp_path):
    (tmp_path / "daylight.py").write_text(PLUGIN)
    (package := tmp_path / "daylight-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: daylight\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[geobatch.encoders]\ndaylight = daylight:Daylight\n")
    pipeline = '[grid]\nresolution = 60\n[features.daylight]\nencoder = "daylight"\ntilt = 30\n'
    (tmp_path / "job.toml").write_text(pipeline)
    python(tmp_path, "-m", "geobatch", "run", "job.toml", "-o", "out.zarr")
    assert gb.open(tmp_path / "out.zarr").daylight[0, :, 0].values.tolist() == [2, 0, 2]


def test_an_encoder_defined_in_a_script_reaches_worker_processes(tmp_path):
    # With -c, as in a notebook, the workers cannot import the class.
    python(tmp_path, "-c", PLUGIN + ON_WORKER_PROCESSES)
    assert gb.open(tmp_path / "out.zarr").daylight[0, :, 0].values.tolist() == [2, 0, 2]
