"""float16 and int8 are for storage: no reader takes them for the values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import geobatch as gb
from geobatch.encoders import Dense, Network
from geobatch.errors import InputError

HALF = gb.encoder("spherical_harmonics", degrees=2, dtype="float16")  # the first is 0.282
NARROW = Network(position=gb.encoder("wrap"), layers=[Dense(weight=np.eye(4))], dtype="int8")


def test_the_mean_of_float16_is_right(tmp_path):
    job = gb.GridJob(resolution=1, features={"f": HALF})
    for dataset in (job.run(tmp_path / "out.zarr"), job.to_xarray()):
        assert dataset.f.dtype == dataset.f[0, 0].values.dtype == np.float32
        assert dataset.f.mean(["lat", "lon"]).values[0] == pytest.approx(0.282, abs=1e-3)
    assert xr.open_zarr(tmp_path / "out.zarr").f.dtype == np.float16


def test_a_released_store_gives_float32_too():
    table = gb.open(Path(__file__).parents[1] / "store/released/v1/table.zarr")
    assert table.half.values.dtype == np.float32


def test_plain_xarray_masks_levels_and_keeps_their_scale(mixed, mixed_path):
    levels = xr.open_zarr(mixed_path).narrow
    np.testing.assert_array_equal(levels.isnull(), mixed.narrow.isnull())
    assert "levels" in levels.long_name
    np.testing.assert_array_equal(levels * levels.narrow_scale, mixed.narrow)
    assert not {"long_name", "_FillValue", "geobatch:scale"} & set(mixed.narrow.attrs)
    assert set(mixed.narrow.coords) == {"narrow_feature", "lat", "lon", "spatial_ref"}


def test_the_accessor_applies_the_scale_exactly_once(mixed, mixed_path):
    levels, place = xr.open_zarr(mixed_path).narrow, {"lon": [1, 101], "lat": [31, 1]}
    expected = mixed.geobatch.sample(**place).narrow
    for array in (levels, levels.load(), levels * levels.narrow_scale):
        found = array.to_dataset(name="narrow").geobatch.sample(**place)
        np.testing.assert_array_equal(found.narrow, expected)
    with pytest.raises(InputError, match="without narrow_scale"):
        levels.drop_vars("narrow_scale").to_dataset().geobatch.sample(**place)


def test_a_table_of_levels_reads_the_same_everywhere(tmp_path):
    job = gb.TableJob(pd.DataFrame({"lon": [1, None], "lat": [2, 3]}), features={"f": NARROW})
    stored, plain = job.run(tmp_path / "out.zarr"), xr.open_zarr(tmp_path / "out.zarr")
    xr.testing.assert_identical(job.to_xarray().f, stored.f)
    assert plain.f[1].isnull().all()
    np.testing.assert_array_equal(plain.f * plain.f.f_scale, stored.f)
    pd.testing.assert_frame_equal(
        plain.geobatch.to_frame(), stored.geobatch.to_frame(), check_like=True
    )
