"""No row is taken for a header, and no cell is altered unseen."""

import openpyxl
import pandas as pd
import pytest

import geobatch as gb
from geobatch.errors import InputError
from geobatch.readers.columns.spellings import MERGED
from geobatch.readers.table.source import read_points


@pytest.fixture(params=["csv", "xlsx"])
def saved(request, save, tmp_path):
    def write(rows):
        if request.param == "csv":
            return save("".join(",".join(map(str, row)) + "\n" for row in rows))
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


BODY = [["a", "b", 1, 2], ["X", "Y", 3, 4], ["c", "geometry", 5, 6], ["lon", "lat", 7, 8]]
HEADER = ["id", "subject", "e", "n"]


@pytest.mark.parametrize(
    ("above", "header", "missing"),
    [
        ([], None, 0),
        ([], False, 0),
        ([HEADER], None, 0),
        ([HEADER], True, 0),
        ([HEADER, ["z", "geometry", "", ""]], None, 1),
        ([["z", "geometry", "NA", "NA"]], None, 1),
        ([["A title"], ["id", "subject", "lon", "lat"]], None, 0),
        ([["A title"], ["lon", "lat", "e", "n"]], None, 0),
    ],
)
def test_with_columns_by_position_no_row_of_data_is_the_header(saved, above, header, missing):
    lon = read_points(saved(above + BODY), lon=3, lat=4, header=header)["lon"].to_pylist()
    assert lon[missing:] == [1, 3, 5, 7]


@pytest.mark.parametrize("above", [[], [["name", "shape"]]])
def test_nor_with_a_geometry_by_position(saved, above):
    rows = [*above, ["a", "POINT (1 2)"], ["wkt", "POINT (3 4)"]]
    assert read_points(saved(rows), geometry=2)["lon"].to_pylist() == [1, 3]


def coded(codes):
    return [["lon", "lat", "code"], *([1, 2, code] for code in codes)]


@pytest.mark.parametrize(
    ("codes", "named"),
    [
        (["250.1", "250.10"], "code (250.1 and 250.10)"),
        (["250", "250.0"], "code (250 and 250.0)"),
        (["1000", "1e3"], "code (1000 and 1e3)"),
        (["250.1", "251.10"], None),
        (["0.0", "-0.0"], None),
    ],
)
def test_the_summary_names_spellings_that_merged(saved, small_pieces, tmp_path, cli, codes, named):
    path = saved(coded([codes[0], *range(1, 100), "NA", codes[1]]))
    gb.TableJob(path, features="direct").run(tmp_path / "t.zarr")
    report = cli("info", tmp_path / "t.zarr")[1]
    assert (MERGED in report) == bool(named)
    assert not named or named in report


def test_text_keeps_columns_as_written(saved, tmp_path, caplog):
    path = saved(coded(["250.1", "250.10", 7]))
    assert read_points(path)["code"].to_pylist() == [250.1, 250.1, 7]
    assert "`text`" in caplog.text
    dataset = gb.TableJob(path, features="direct", text=["Code", 1]).run(tmp_path / "t.zarr")
    assert dataset["code"].values.tolist() == ["250.1", "250.10", "7"]
    assert dataset["lon_input"].values.tolist() == ["1"] * 3
    with pytest.raises(InputError, match="no column 'cod'"):
        read_points(path, text="cod")


def test_text_also_takes_typed_columns():
    frame = pd.DataFrame({"lon": [1], "lat": [2], "code": [7]})
    assert read_points(frame, text="code")["code"].to_pylist() == ["7"]


@pytest.mark.parametrize("plain", ["2024-03-31T01:00:00", "2024-03-31"])
@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("step", [1, -1])
def test_times_with_and_without_offsets_stay_as_written(saved, small_pieces, plain, count, step):
    times = ([plain] * count + ["2024-03-31T03:00:00+02:00"] * count)[::step]
    assert read_points(saved(coded(times)))["code"].to_pylist() == times
