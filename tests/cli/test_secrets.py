"""No error repeats the password or the signature of a URL, wherever that was typed."""

import pytest

GRID = "grid --resolution 90 -e wrap -o out.zarr"
COMMANDS = [
    "{}",
    "info out.zarr {}",
    "info out.zarr --unknown={}",
    "info out.zarr --json={}",
    "sample a b --method {}",
    "export a -o b.tif --bounds {} 1 2 3",
    "encoders {}",
    "grid -e wrap -o out.zarr --resolution {}",
    *(f"{GRID} {option} {{}}" for option in ("--workers", "--crs", "--bounds", "-e")),
    *(f"{GRID} -e {encoder}{{}}" for encoder in ("wrap:", "wrap:dtype=", "raster_sample:")),
]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "url",
    [
        "http://ann:hunter2@HOST/x",
        "http://hunter2@HOST/x",
        "s3://ann:hunter/hunter,hunter@HOST/x",
        f"http://ann:{'hunter' * 20}@HOST/x",
        "http://HOST/x?X-Amz-Signature=hunter2&apikey=hunter3",
        "az://HOST/x?sv=1&sig=hunter2",
    ],
)
def test_an_error_shows_no_secret(cli, http_server, tmp_path, monkeypatch, command, url):
    monkeypatch.chdir(tmp_path)
    url = url.replace("HOST", http_server.url.removeprefix("http://"))
    status, *shown = cli(*command.format(url).split())
    assert status
    assert "hunter" not in "".join(shown)
