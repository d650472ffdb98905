import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr

import geobatch as gb
from geobatch.cli import _COMMANDS
from geobatch.cli.fields import parse_encoder
from tests.processes import GEOBATCH, geobatch, started

PIPELINES = Path(__file__).parents[2] / "pipelines"
GRID = ["grid", "--resolution", "30", "-e", "wrap"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_loads_nothing_heavy():
    script = (
        "import sys, geobatch.cli\n"
        "try: geobatch.cli.main(['--help'])\n"
        "finally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert all(name in done.stdout for name in _COMMANDS)
    assert not {"numpy", "numba", "dask", "xarray", "zarr", "pydantic"} & set(done.stderr.split())


@pytest.mark.parametrize("command", _COMMANDS)
def test_every_command_has_help(cli, command):
    status, output, _ = cli(command, "--help")
    assert status == 0
    assert f"geobatch {command}" in output


def test_a_line_a_pipeline_and_python_are_the_same_job(cli):
    Path("job.toml").write_text(
        '\ufeffoutput = "out.zarr"\r\n[grid]\r\nresolution = 2\r\nbounds = [170, -20, -170, 10]\r\n'
        '[features.wrap]\r\nencoder = "wrap"\r\n'
        '[features.fine]\r\nencoder = "dfs"\r\nfrequencies = 2\r\nvariant = "published"\r\n'
    )
    line = "grid --resolution 2 --bounds 170 -20 -170 10 -e wrap -o out.zarr"
    assert cli(*line.split(), "-e", "fine=dfs:frequencies=2,variant=published")[0] == 0
    # Any other job would be refused.
    assert cli("run", "job.toml")[0] == 0
    fine = gb.encoder("dfs", frequencies=2, variant="published")
    job = gb.GridJob(
        resolution=2, bounds=(170, -20, -170, 10), features={"wrap": "wrap", "fine": fine}
    )
    assert set(job.run("out.zarr").data_vars) == {"fine", "wrap"}


@pytest.mark.parametrize("name", ["global_harmonics", "regional_multiscale"])
def test_example_pipelines(cli, name):
    job = gb.load_pipeline(PIPELINES / f"{name}.toml")
    assert cli("run", PIPELINES / f"{name}.toml")[0] == 0
    corner = {dim: slice(-40, None) for dim in job.grid().dims}
    xr.testing.assert_equal(gb.open(job.output).isel(corner), job.to_xarray().isel(corner))


def test_output_survives_a_narrow_encoding_and_a_reader_that_leaves():
    narrow = geobatch(*GRID, "-o", "out.zarr", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (narrow.returncode, "6 \\xd7 12 cells" in narrow.stdout) == (0, True)
    with started([*GEOBATCH, "info", "out.zarr"], stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_dry_run_writes_nothing(cli):
    status, output, _ = cli(*GRID, "-o", "out.zarr", "--dry-run", "--json")
    report = json.loads(output)
    assert (status, report["variables"]["wrap"]["shape"]) == (0, [4, 6, 12])
    assert report["estimate"]["stored_bytes"] > 0
    assert not list(Path().iterdir())


def test_info_and_verify(cli):
    cli(*GRID, "-e", "wrap:dtype=float16", "-o", "out.zarr")
    assert "wrap_2: wrap(dtype='float16'" in cli("info", "out.zarr")[1]
    described = json.loads(cli("info", "out.zarr", "--json")[1])
    shards = [file for file in Path("out.zarr").glob("[!_]*/**/*") if file.name != "zarr.json"]
    assert described["stored_bytes"] == sum(f.stat().st_size for f in shards if f.is_file())

    assert cli("verify", "out.zarr")[0] == 0
    Path("out.zarr/wrap/c/0/0/0").unlink()
    status, output, _ = cli("verify", "out.zarr", "--json")
    assert (status, json.loads(output)["damaged"]) == (1, {"wrap/c/0/0/0": "missing"})
    assert cli("verify", "out.zarr", "--repair")[0] == 0


def test_every_encoder_describes_itself_and_its_parameters(cli):
    listed = json.loads(cli("encoders", "--json")[1])
    assert "spherical_harmonics" in listed
    for name, summary in listed.items():
        assert summary in cli("encoders", name)[1]
        parameters = json.loads(cli("encoders", name, "--json")[1])["parameters"]
        assert all(parameter["description"] for parameter in parameters.values()), name


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("grid --resolution 1 -e warp -o out.zarr", "no encoder 'warp'. Did you mean 'wrap'?"),
        ("grid --resolution 1 -e dfs:frequencis=2 -o out.zarr", "Did you mean 'frequencies'?"),
        ("grid --resolution 1 -e dfs:frequencies=many -o out.zarr", "cannot be 'many'"),
        ("grid --resolution 1 -e dfs:2 -o out.zarr", "Write it as NAME=VALUE"),
        ("grid --resolution 1 -e wrap:dtype=int8 -o out.zarr", "dtype cannot be 'int8'"),
        ("grid --resolution 1 -e a=wrap -e a=dfs -o out.zarr", "Two features are called 'a'"),
        ("grid --resolution fine -e wrap -o out.zarr", "resolution cannot be 'fine'"),
        ("grid --resolution 1 -e wrap", "has no output"),
        ("grid -e wrap -o out.zarr", "--resolution"),
        ("grid --resolution 1 -e wrap -o out.zarr --workers 0", "1 or more"),
        ("grid --resolution 1 -e wrap -o out.zarr --mask land.gpkg", "no file at"),
        ("grid --resolution 1 -e wrap -o .", "never overwritten"),
        ("grid --resolution 1 -e wrap -o swapped.csv/out.zarr", "Not a directory"),
        ("table nothing.csv -e wrap -o out.zarr", "no file at"),
        ("table swapped.csv -e wrap -o out.zarr", "look swapped"),
        ("table metres.csv -e wrap -o out.zarr", "look projected"),
        ("run nothing.toml", "no pipeline file"),
        ("run swapped.csv", "not valid TOML"),
        (
            "run misspelt.toml",
            "misspelt.toml: 'gird' is no key of a pipeline. Did you mean 'grid'?",
        ),
        ("info nothing.zarr", "no store at"),
        ("verify swapped.csv", "not a geobatch store"),
        ("encoders warp", "Did you mean 'wrap'?"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(cli, line, message):
    files = {
        "swapped.csv": "lon,lat\n37.8,-122.4\n",
        "metres.csv": "x,y\n583000,4507000\n",
        "misspelt.toml": "[gird]\nresolution = 1\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    status, output, error = cli(*line.split())
    assert status in (1, 2)
    assert (output, error.count("\n")) == ("", 1)
    assert message in error
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_exports_and_samples_are_read_again_but_a_store_is_no_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("longitude,latitude\n190,5\n")
    for line in [
        "table in.csv -e sphere_m -o rows.zarr",
        "export rows.zarr -o rows.parquet",
        "grid --resolution 30 -e wrap -o grid.zarr",
        "sample grid.zarr rows.parquet --variable wrap -o samples.csv",
        "table samples.csv -e wrap -o again.zarr",
    ]:
        assert cli(*line.split())[0] == 0, line
    assert gb.open("again.zarr").lon.values.tolist() == [-170]
    assert "is a Zarr store" in cli("table", "rows.zarr", "-e", "wrap", "-o", "no.zarr")[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--resolution 1000 --crs EPSG:3035 --bounds 2 49 7 52 -o out.zarr", "look like degrees"),
        ("--resolution 30 -o out.tif", "export out.tif from that"),
    ],
)
def test_a_grid_that_was_not_meant(options, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in cli("grid", "-e", "wrap", *options.split())[2]
    assert not list(tmp_path.iterdir())


def test_a_list_of_names_needs_no_quotes():
    _, recipe = parse_encoder("region_lookup:path=a[1].gpkg,columns=[pop, area],layer=x")
    assert (recipe["path"], recipe["columns"]) == ("a[1].gpkg", ["pop", "area"])
