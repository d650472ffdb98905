"""`geobatch sample` on a table of many batches."""

import numpy as np
import pandas as pd
import pytest

from geobatch.query import sampling, streaming
from geobatch.readers import regrouping
from tests.encoders.test_raster import write
from tests.encoders.test_raster_sources import TILED, UTM, cell_centres


@pytest.mark.parametrize("method", ["nearest", "bilinear", "exact"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_batches_give_what_one_does(cli, land_path, tmp_path, monkeypatch, method, suffix):
    lon, lat = np.random.default_rng(0).uniform((-180, -90), (180, 90), (900, 2)).T
    lon[::50] = np.nan
    notes = [None] * 600 + ["late"] * 300
    pd.DataFrame({"id": range(900), "note": notes, "lon": lon, "lat": lat}).to_csv(
        table := tmp_path / "rows.csv", index=False
    )

    def run(name):
        output = tmp_path / f"{name}.{suffix}"
        status, _, messages = cli("sample", land_path, table, "--method", method, "-o", output)
        assert status == 0, messages
        return getattr(pd, f"read_{suffix}")(output), sorted(messages.rstrip(".\n").split(", "))

    whole, tally = run("whole")
    sizes, sample = [], sampling.sample
    monkeypatch.setattr(streaming, "_MOST_ROWS", 200)
    monkeypatch.setattr(regrouping, "MOST_ROWS", 200)
    monkeypatch.setattr(
        sampling, "sample", lambda v, p, *rest: sizes.append(len(p.x)) or sample(v, p, *rest)
    )
    streamed, streamed_tally = run("streamed")
    pd.testing.assert_frame_equal(streamed, whole, rtol=0, atol=1e-6 * (method == "bilinear"))
    assert streamed_tally == tally
    assert {"ok", "masked", "missing"} <= set(whole.status)
    assert (sum(sizes), max(sizes) <= 200) == (900, True)


def test_a_file_of_alphaearth_is_decoded(cli, tmp_path, monkeypatch):
    levels = np.random.default_rng(0).integers(-127, 128, (3, 40, 35), np.int8)
    path = write(tmp_path / "a.tif", levels, UTM, "EPSG:32613", **TILED)
    lon, lat = cell_centres((40, 35))
    pd.DataFrame({"lon": lon, "lat": lat}).to_parquet(table := tmp_path / "rows.parquet")
    monkeypatch.setattr(streaming, "_MOST_ROWS", 500)
    output = tmp_path / "out.parquet"
    assert cli("sample", path, table, "--decode", "alphaearth", "-o", output)[0] == 0
    expected = (np.sign(levels) * (levels / 127.5) ** 2).reshape(3, -1).T
    np.testing.assert_allclose(pd.read_parquet(output).filter(like="band"), expected, rtol=1e-6)
