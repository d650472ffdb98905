"""Pipeline files for tests. They lie in another folder than the one that their stores go to."""

import json
from pathlib import Path

from geobatch.io import locate
from geobatch.store.metadata import Root

WORLD = """
output = "world.zarr"
grid = { resolution = 10 }
features.wrap = { encoder = "wrap" }
"""
SAMPLED = """
output = "sampled.zarr"
table = { path = "points.csv" }
features.map = { encoder = "raster_sample", path = "world.zarr" }
"""
APART = """
output = "apart.zarr"
table = { path = "points.csv" }
features.xyz = { encoder = "cartesian3d" }
"""


def write(*steps, top=""):
    folder = Path.cwd().parent / "files"
    folder.mkdir(exist_ok=True)
    if not (points := folder / "points.csv").exists():
        points.write_text("lon,lat\n5,5\n-125,45\n175,-35\n")
    (file := folder / "steps.toml").write_text(top + "".join(f"\n[[steps]]{s}" for s in steps))
    return file


def gated(gate, output):
    """A step whose southern half waits while the gate is shut."""
    return f"""
output = "{output}"
grid = {{ resolution = 1, block_size = 32768, chunk_size = 4096 }}
features.gated = {{ encoder = "gated", gate = "{gate.folder.as_posix()}" }}
"""


def builds(*stores):
    """Name the build of each store, by default of all that is in the working folder."""
    stores = stores or [path.name for path in Path().iterdir()]
    return {store: Root.read(locate(store)).fingerprint for store in stores}


def actions(cli, *arguments):
    status, output, messages = cli("run", *arguments, "--json")
    assert status == 0, messages
    return [step["action"] for step in json.loads(output)["steps"]]
