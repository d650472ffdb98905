"""A value that its dtype cannot hold is an error, whichever encoder gives it."""

import numpy as np
import pandas as pd
import pytest

import geobatch as gb
from geobatch.encoders import Dense, NeRF, Network
from geobatch.errors import InputError


class Constant(gb.Encoder):
    value: str

    @property
    def feature_names(self):
        return ["value"]

    def _fill(self, out, /, *, lon, lat):
        with np.errstate(over="ignore"):
            out[:, 0] = np.full(len(out), float(self.value))


class LoudWaves(NeRF):
    def _fill(self, out, /, **inputs):
        out[:] = 1e5


def prices(bias, dtype, slope=0.0):
    layer = Dense(weight=np.array([[slope, 0, 0]]), bias=[bias])
    return Network(position=gb.encoder("cartesian3d"), layers=[layer], dtype=dtype)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    ("encoder", "remedy"),
    [
        (prices(2e5, "float16", 1e5), "float32"),
        (prices(-2e5, "float16"), "float32"),
        (prices(3e38, "float32", 3e38), "float64"),
        (prices(3e38, "int8", 3e38), "float64"),
        (Constant(value="7e4", dtype="float16"), "float32"),
        (Constant(value="-1e39", dtype="float16"), "float64"),
        (Constant(value="1e39"), "float64"),
        (Constant(value="200", dtype="int8"), "int64"),
        (Constant(value="3e9", dtype="int32"), "int64"),
        (LoudWaves(dtype="float16"), "float32"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(encoder, remedy):
    message = f'{encoder.label()} gives .* {encoder.dtype} cannot hold. Give it dtype="{remedy}"'
    for encode in (encoder.encode, encoder.encode_grid):
        with pytest.raises(InputError, match=message):
            encode(lon=[1, np.nan], lat=[2, 3])
        assert np.isfinite(
            getattr(encoder.replace(dtype=remedy), encode.__name__)(lon=1, lat=2)
        ).all()


@pytest.mark.parametrize("value", ["65504", "nan", "-inf"])
def test_what_fits_is_kept(value):
    encoder = Constant(value=value, dtype="float16")
    np.testing.assert_array_equal(encoder.encode(lon=1, lat=2), [[float(value)]])
    np.testing.assert_array_equal(encoder.encode_grid(lon=1, lat=2), [[[float(value)]]])


def test_a_job_stops_instead_of_storing_infinity(cli, tmp_path):
    prices(2e5, "float32", 1e5).save(tmp_path / "m.safetensors")
    pd.DataFrame({"lon": [1], "lat": [2]}).to_csv(tmp_path / "t.csv")
    feature = f"p=network:weights={tmp_path / 'm.safetensors'},dtype=float16"
    status, _, message = cli("table", tmp_path / "t.csv", "-e", feature, "-o", tmp_path / "t.zarr")
    assert status
    assert "299924" in message
