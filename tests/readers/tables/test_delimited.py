"""Text files as people save them: the same rows as a clean file, or a message that says why not."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from geobatch.errors import InputError
from geobatch.readers import delimited
from geobatch.readers.table.source import read_points
from tests.tables import CLEAN, ROWS


def resaved(change=str, **dialect):
    text = io.StringIO()
    rows = ([change(cell) for cell in row] for row in csv.reader(io.StringIO(CLEAN)))
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name.replace("_", "."), text)
    return data.getvalue()


HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)
COMMAS = resaved(lambda cell: cell.replace(".", ","), delimiter=";")
SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "tabs": resaved(delimiter="\t"),
    "pipes": resaved(delimiter="|"),
    "decimal commas": COMMAS,
    "all quoted": resaved(quoting=csv.QUOTE_ALL),
    "byte-order mark": resaved(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "utf-16": resaved(delimiter="\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": COMMAS.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zstd of two frames": b"".join(pa.compress(t.encode(), "zstd") for t in (HEADER, BODY)),
    "bz2": bz2.compress(CLEAN.encode("utf-16")),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(points_csv=CLEAN, readme_txt="Hello"),
    "title": "Listings, with latitude and longitude\n\n" + CLEAN,
    "title over semicolons": "Plants, 2019, all\nBy: Office, Zürich\n" + COMMAS,
    "sep line": "sep=;\n" + COMMAS,
    "blank rows": f'\n{HEADER}{LINES[0]}\n  \n,,,,\n"","","","",""\n{"".join(LINES[1:])}\n\n',
    "spaces in the header": "id ,name , LAT , Lon ,price \n" + BODY,
    "space after each comma": CLEAN.replace(",", ", ").replace(",  E", ", E"),
    "space after a quote": CLEAN.replace('East"', 'East"  '),
    "blank rows of any width": f"{HEADER},,\n{LINES[0]},,,,,,,\n{''.join(LINES[1:])}",
    "delimiter ends every line": CLEAN.replace("\n", ",\n"),
    "delimiter ends the header": CLEAN.replace("\n", ",\n", 1),
    "delimiter ends the rows": HEADER + BODY.replace("\n", ",\n"),
    "exponents": CLEAN.replace("51.5", "5.15E+01").replace("80.0", "8e1"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "plus signs and zeros": CLEAN.replace("51.5", "+051.50"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_way_of_saving_gives_the_same_rows(read, content):
    assert read(content).to_pydict() == ROWS


REFUSED = {
    "unquoted comma": (CLEAN.replace('"', ""), "line 3: The row has 6 fields, but the table has 5"),
    "bare decimal commas": (CLEAN.replace(".", ","), "line 2: .* a decimal comma"),
    "quoted decimal comma": (CLEAN.replace("51.5", '"51,5"'), "line 4: .* set `decimal` to ','"),
    "row names": ("lat,lon\n1,2,3\n2,4,5\n", "line 2: The row has 3 fields"),
    "cut short": (CLEAN[:-12], "line 4: The row has 4 fields.*`short_rows`"),
    "stray quote": (CLEAN.replace("Old", '"Old'), "line 2: A quote is out of place"),
    "open quote": (CLEAN.replace("Harbour", '"Harbour'), "line 4: A quote is never closed"),
    "open quote in the header": ('lon,lat,"n\n1,2,a\n3,4,"b"\n5,6,c\n', "line 1: A quote is out"),
    "after blank rows": ('lat, lon, n\n  \n,,\n1, 2, "a,\nb"\n\n,\n99, 2, c\n', "line 8: latitude"),
    "two stray quotes": ('lon,lat,n\n1,2,"Big\n3,4,b\n\n5,6,pipe 5"\n', "line 2: Quotes join"),
    "two stray quotes far into a TSV": (
        "lon\tn\tlat\r\n" + "1\ta\t2\r\n" * 300 + '1\t"Big\t2\r\n3\tpipe 5"\t4\r\n',
        "line 302: Quotes join",
    ),
    "degrees west": ("Lat (deg N),Lon (deg W)\n40,74\n", r"'Lon \(deg W\)' is not in degrees east"),
    "degrees south": ("lon,latitude [degrees_south]\n18,33\n", "is not in degrees east or north"),
    "radians": ("lon_rad,lat_rad\n0.1,0.2\n", "'lon_rad' is not in degrees"),
    "swapped": (CLEAN.replace("lat,lon", "lon,lat"), "line 3: latitude 151.20732 .* swapped"),
    "projected": ("x,y\n583960,4507523\n", "line 2: .* projected.*`crs`"),
    "words": (CLEAN.replace("51.5", "n.k."), "line 4: lat is 'n.k.', which is not a number"),
    "degrees and minutes": (CLEAN.replace("51.5", "51°30'N"), "signed decimal degrees"),
    "after a quoted line break": ('n,lat,lon\n"a\nb",1,2\n\nc,99,2\n', "line 5: latitude 99"),
    "in utf-16": ("lat,lon\r\n1,2\r\n99,2\r\n".encode("utf-16"), "line 3: latitude 99"),
    "two pairs": ("a_lon,a_lat,b_lon,b_lat\n1,2,3,4\n", "a_lon and a_lat; b_lon and b_lat"),
    "no coordinates": ("a,b\n1,2\n", "no coordinates .* Its columns are: a, b"),
    "no places": ("id,lon,lat\n1,,\n", "every lon or lat is empty"),
    "no rows": (HEADER, "has no rows"),
    "empty": ("", "It is empty"),
    "only blank lines": ("\n \n", "It is empty"),
    "gzip cut short": (gzip.compress(CLEAN.encode())[:-10], "cannot be read"),
    "zstd cut short": (SAME["zstd"][:-10], "cannot be read"),
    "bz2 cut short": (SAME["bz2"][:-10], "cannot be read"),
    "xz damaged": (SAME["xz"][:40] + bytes(20) + SAME["xz"][60:], "cannot be read"),
    "two tables in a zip": (zipped(a_csv=CLEAN, b_csv=CLEAN), "a.csv, b.csv. Choose one"),
    "not text": (np.random.default_rng(0).bytes(4000), "not text"),
    "too many columns": ("lon,lat" + ",c" * 20_000 + "\n1,2" + ",3" * 20_000, "limit is 16,384"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_what_is_wrong_or_ambiguous_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        ('lat,lon,name\n"1,5",2,a\n', {"decimal": ","}, ["a"]),
        ("lat,lon,name\n1.5,2,a\n1.5,2\n", {"short_rows": True}, ["a", None]),
        ('lat,lon,name\n1.5,2,"a\n1.5,2,"b" c\n', {"quoting": "none"}, ['"a', '"b" c']),
        ('lat\tlon\tname\n1.5\t2\t"Big" one\n1.5\t2\t5" nail\n', {}, ['"Big" one', '5" nail']),
        ('lat,lon,name\n1.5,2,"a \\"b\\" c"\n1.5,2,C:\\new\n', {}, ['a "b" c', "C:\\new"]),
        ("lat,lon,name\n1.5,2,Москва\n".encode("cp1251"), {"encoding": "cp1251"}, ["Москва"]),
        ("lat,lon,name\n1.5,2,表示\n".encode("cp932"), {"encoding": "cp932"}, ["表示"]),
        ('lat,lon,name\n1.5,2,"a\nb,c,d"\n', {"quoting": "double"}, ["a\nb,c,d"]),
        ('lat,lon,name\n1.5,2,"a\nb,c"\n', {}, ["a\nb,c"]),
        ("lat,lon,name\n1.5,2,12E3\n1.5,2,7\n", {}, ["12E3", "7"]),
        ("lat,lon,name\n1.5,2,1e3\n1.5,2,7\n", {}, [1000, 7]),
        ("lat,lon,name\n1.5,2,1E+05\n1.5,2,7\n", {}, [100_000, 7]),
        ("lat,lon,name\n1.5,2,1e3\n1.5,2,12E3\n", {}, ["1e3", "12E3"]),
        ("lat,lon,name\n1.5,2,1.2E3\n1.5,2,1e+20\n", {}, [1200, 1e20]),
        ("lat lon name\n1.5 2 a\n", {"delimiter": " "}, ["a"]),
        ("Höhe, m;lat;lon;name\n1;1,5;2;a\n", {}, ["a"]),
        ("lat,lon,name\n1.5,2,'s-Gravenhage\n1.5,2,d'\n", {}, ["'s-Gravenhage", "d'"]),
        ("name,lat,lon\n#1,1.5,2\n x ,1.5,2\n", {}, ["#1", " x "]),
        ('"two\nlines",lat,lon,name\n0,1.5,2,a\n', {}, ["a"]),
        (zipped(a_csv="lat,lon,name\n1.5,2,a\n", b_csv=CLEAN), {"layer": "a.csv"}, ["a"]),
    ],
)
def test_dialects(read, content, options, names):
    table = read(content, **options)
    assert table["name"].to_pylist() == names
    assert set(table["lat"].to_pylist()) == {1.5}


def test_columns_by_position_with_or_without_a_header(read):
    for content in (BODY, "a,b,c,d,e\n" + BODY):
        assert read(content, lon=4, lat=3)["lon"].to_pylist() == ROWS["lon"]
    with pytest.raises(InputError, match="set `delimiter` to ';'"):
        read("1,5;2,5\n", lon=1, lat=2)
    assert read("1,5;2,5\n", lon=1, lat=2, delimiter=";")["lat"].to_pylist() == [2.5]


@pytest.mark.parametrize(
    "header",
    [
        "lng,lat",
        "LONG,LAT",
        "decimalLongitude,decimalLatitude",
        "X,Y",
        "pickup_longitude,pickup_latitude",
        "Longitude (°E),Latitude (°N)",
        "POINT_X,POINT_Y",
    ],
)
def test_usual_names(read, header):
    table = read(f"price_x,price_y,{header}\n0,0,1,2\n")
    assert (table["lon"][0].as_py(), table["lat"][0].as_py()) == (1, 2)


def test_missing_and_masked_rows_keep_their_place(read):
    content = "id,lon,lat\n1,,2\n2, ,NA\n3,x,2\n4,1,95\n5,350,2\n"
    table = read(content, on_invalid="mask")
    assert table["valid"].to_pylist() == [False] * 4 + [True]
    assert table["id"].to_pylist() == [1, 2, 3, 4, 5]
    assert (table["lon"][4].as_py(), table["lon_input"][4].as_py()) == (-10, 350)
    assert read("lon,lat\n1,2\n,\n3,4\n")["valid"].to_pylist() == [True, False, True]


def test_a_row_is_blank_only_if_the_columns_left_out_are_too(read):
    table = read("id,lon,lat\n1,,\n,,\n3,1,2\n", keep=[])
    assert table["valid"].to_pylist() == [False, True]


def test_projected_coordinates(read):
    table = read("easting,northing\n500000,0\n", crs="EPSG:32631")
    np.testing.assert_allclose([table["lon"][0].as_py(), table["lat"][0].as_py()], [3, 0])
    with pytest.raises(InputError, match=r"line 2: .* is no place in EPSG:32631"):
        read("x,y\n1e30,0\n", crs="EPSG:32631")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_cuts_inside_quotes_change_nothing(read, small_pieces, monkeypatch, compress, ending):
    monkeypatch.setattr(delimited, "_OVERRUN", 9)
    # Each text holds lines that would pass for rows, and some are longer than a piece.
    sizes = np.random.default_rng(0).integers(0, 60, 40)
    notes = ["7,8,decoy\n" * size + f'"{row}"' for row, size in enumerate(sizes)]
    text = io.StringIO()
    rows = [("lon", "lat", "note"), *((row, 0, note) for row, note in enumerate(notes))]
    csv.writer(text, lineterminator=ending).writerows(rows)
    table = read(compress(text.getvalue().encode()))
    assert table["note"].to_pylist() == notes
    assert table["lon"].to_pylist() == list(range(40))


def test_the_first_bad_row_is_reported_however_far_in(read, small_pieces):
    rows = ["1.25,2.25\n"] * 500
    rows[300] = rows[450] = "1.25,925\n"
    with pytest.raises(InputError, match="line 302: latitude 925"):
        read("lon,lat\n" + "".join(rows))


def test_text_beyond_the_sample_is_never_garbled(read, monkeypatch):
    monkeypatch.setattr(delimited, "SAMPLE_BYTES", 24)
    content = '"lon","lat","name"\n1,2,"plain words"\n1,2,"Café"\n'
    assert read(content)["name"][1].as_py() == "Café"
    with pytest.raises(InputError, match=r"line 3: The byte 0xe9 is not utf-8.*`encoding`"):
        read(content.encode("cp1252"))


def test_a_row_past_the_limit_is_refused(read, small_pieces, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 2**20)
    with pytest.raises(InputError, match="line 3: The row is longer than the limit of 1 MiB"):
        read("lon,lat,a\n1,2,x\n1,2," + "x" * 2**22)
    assert len(read("lon,lat,a\n1,2," + "x" * 2**19)["a"][0].as_py()) == 2**19


def test_files_follow_in_natural_order_whatever_their_dialect(save, tmp_path):
    save("lat;lon;b\n0;10,5;x\n", "in/part.10.csv")
    save("lon,lat,a\n2.5,0,1\n", "in/part.2.csv")
    save("lon,lat,a\n", "in/part.3.csv")
    save("About these files", "in/README.md")
    for path in (tmp_path / "in", tmp_path / "in/*.csv"):
        columns = read_points(path).to_pydict()
        assert [columns[key] for key in ("lon", "a", "b")] == [[2.5, 10.5], [1, None], [None, "x"]]


def test_files_that_spell_a_name_differently_share_its_column(tmp_path):
    (tmp_path / "a.csv").write_text("lon,lat,room type,k,K\n1,2,3,4,5\n")
    (tmp_path / "b.csv").write_text("Lat;Lon;Room_Type;K\n6;7;8,5;9\n")
    columns = read_points(tmp_path).drop_columns("valid").to_pydict()
    assert list(columns.values()) == [[1, 7], [2, 6], [3, 8.5], [4, None], [5, 9]]
