"""A time is the same instant in a job, in `encode` and in scikit-learn, however it is written."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import geobatch as gb
from geobatch.errors import InputError
from geobatch.interop import EncoderTransformer

WAVES = gb.encoder("sinusoidal", column="seen", frequencies=4, dtype="float64")
MILLISECONDS = np.random.default_rng(0).integers(-(10**12), 2 * 10**12, 50)
EXPECTED = WAVES.encode(seen=[*MILLISECONDS / 1000, np.nan])
NAIVE = pd.Series(pd.to_datetime([*MILLISECONDS, None], unit="ms"))
PARIS = NAIVE.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
FORMS = {
    "naive": (NAIVE, None),
    "nanoseconds": (NAIVE.astype("M8[ns]"), None),
    "zoned": (PARIS, None),
    "arrow": (PARIS.astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))), None),
    "objects": (PARIS.astype(object), None),
    "categories": (PARIS.astype("category"), None),
    "text": (NAIVE.astype(str), None),
    "text with offsets": (PARIS.map(pd.Timestamp.isoformat, na_action="ignore"), None),
    "durations": (NAIVE - pd.Timestamp(0), None),
    "integers": (pd.Series([*MILLISECONDS, None], dtype="Int64"), "ms"),
}


def job(source, features=WAVES, **options):
    return gb.TableJob(source, features=features, **options).to_xarray()


@pytest.mark.parametrize(("column", "unit"), FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_features_everywhere(column, unit):
    frame = pd.DataFrame({"seen": column})
    for values in (column, column.to_numpy(), column.tolist(), pa.array(column)):
        np.testing.assert_array_equal(WAVES.encode(seen=values, time_unit=unit), EXPECTED)
    np.testing.assert_array_equal(WAVES.fit_encode(seen=column, time_unit=unit), EXPECTED)
    transformer = EncoderTransformer(WAVES, time_unit=unit)
    np.testing.assert_array_equal(transformer.fit_transform(frame), EXPECTED)
    np.testing.assert_array_equal(job(frame, time_unit=unit).sinusoidal, EXPECTED)


@pytest.mark.parametrize("form", ["naive", "zoned", "integers"])
def test_times_in_a_csv_are_encoded(save, small_pieces, form):
    column, unit = FORMS[form]
    path = save(pd.DataFrame({"seen": column}).to_csv())
    np.testing.assert_array_equal(job(path, time_unit=unit).sinusoidal, EXPECTED)


def test_days_of_any_century():
    expected = WAVES.encode(seen=[(dt.date(1066, 10, 14) - dt.date(1970, 1, 1)).days * 86400])
    day = np.datetime64("1066-10-14")
    for seen in (["1066-10-14"], day, [day], [day.item()], np.array([day], "M8[h]")):
        np.testing.assert_array_equal(WAVES.encode(seen=seen), expected)


def test_a_time_may_be_one_of_several_coordinates():
    cells = gb.encoder("coordinate_sdr", radius=2, scale=60)
    expected = cells.encode(coordinates=[[600, 86400]])
    for time, unit in ((pd.Timestamp("1970-01-02T01:00+01:00"), None), (86_400_000, "ms")):
        frame = pd.DataFrame({"depth": [600], "time": [time]})
        assert (cells.encode(coordinates=frame, time_unit=unit) == expected).all()
        assert (EncoderTransformer(cells, time_unit=unit).fit_transform(frame) == expected).all()
        ds = job(frame, cells, columns={"coordinates": ["depth", "time"]}, time_unit=unit)
        assert (ds.coordinate_sdr == expected).all()


def test_time_unit_describes_only_the_time(save):
    features = {"when": WAVES, "cost": WAVES.replace(column="price")}
    path = save("seen,price\n5000,7000\n")
    with pytest.raises(InputError, match="any of seen, price"):
        job(path, features, time_unit="ms")
    ds = job(path, features, time="seen", time_unit="ms")
    np.testing.assert_array_equal([ds.when[0], ds.cost[0]], WAVES.encode(seen=[5, 7000]))


def test_an_offset_is_never_invented(save):
    mixed = ["2024-03-31T01:59:50+01:00", "2024-03-31T03:00:00"]
    path = save("lon,lat,time\n0,0,{}\n0,1,{}\n".format(*mixed))
    for attempt in (
        lambda: job(path, "geospatial_sdr", on_invalid="mask"),
        lambda: job(path, columns={"seen": "time"}),
        lambda: WAVES.encode(seen=mixed),
        lambda: WAVES.encode(seen=[dt.datetime.fromisoformat(time) for time in mixed[::-1]]),
    ):
        with pytest.raises(InputError, match="mixes times that have a UTC offset with"):
            attempt()


def test_an_impossible_date_spoils_only_its_own_row(save):
    path = save("lon,lat,time\n0,0,2024-02-28\n0,1,2024-02-29\n0,2,2024-02-30\n0,3,2024-03-01\n")
    with pytest.raises(InputError, match="line 4: time is '2024-02-30'"):
        job(path, "geospatial_sdr")
    ds = job(path, "geospatial_sdr", on_invalid="mask")
    assert ds.valid.values.tolist() == [True, True, False, True]
    with pytest.raises(InputError, match="Point 1: seen is '2024-02-30'"):
        WAVES.encode(seen=["2024-02-29", "2024-02-30"])


def test_time_unit_describes_a_column_of_floats():
    frame = pd.DataFrame({"seen": [*MILLISECONDS, np.nan]})
    np.testing.assert_array_equal(job(frame, time_unit="ms").sinusoidal, EXPECTED)


def test_offsets_may_not_stop_between_parts_or_among_objects(save):
    files = [save("seen\n2024-03-31T01:00Z\n", "a.csv"), save("seen\n2024-03-31T03:00\n", "b.csv")]
    objects = [dt.datetime(2024, 3, 31), dt.datetime(2024, 3, 31, tzinfo=dt.UTC)]
    for source in (files, pd.DataFrame({"seen": objects})):
        with pytest.raises(InputError, match="mixes times"):
            job(source)
