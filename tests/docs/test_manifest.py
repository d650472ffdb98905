"""The manifest is a contract, so a key cannot come, go or be renamed without its page."""

import json
import re
from pathlib import Path

import pytest

from geobatch.store.metadata import FORMAT_VERSION, MANIFEST
from tests.store.test_released import RELEASED, derived_jobs, jobs

PAGE = (Path(__file__).parents[2] / "docs/store.md").read_text("utf-8")


def documented(heading, kind=None):
    """Return the keys in the table that starts with this heading."""
    table = PAGE[PAGE.index(f"| {heading} |") :].split("\n\n")[0]
    rows = [line.split("|")[1:] for line in table.splitlines()[2:]]
    cells = [row[1] for row in rows if f"`{kind}`" in row[0]] if kind else [row[0] for row in rows]
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


@pytest.mark.parametrize("kind", jobs())
def test_a_manifest_has_the_documented_keys(kind, tmp_path):
    jobs()[kind].run(tmp_path / "new.zarr")
    for store in (tmp_path / "new.zarr", RELEASED / f"v{FORMAT_VERSION}" / f"{kind}.zarr"):
        manifest = json.loads(next(store.glob(f"_geobatch/*/{MANIFEST}")).read_bytes())
        assert set(manifest) == documented("Key")
        assert set(manifest["layout"]) == {"attributes", "groups"}
        assert set(manifest["places"]) == {"kind"} | documented("Places of the kind", kind)
        for group in manifest["layout"]["groups"]:
            assert set(group) == documented("In a group")
            for array in group["arrays"]:
                assert set(array) == documented("In an array")


@pytest.mark.parametrize("kind", derived_jobs())
def test_derived_places_have_the_documented_keys(kind, tmp_path):
    derived_jobs()[kind].run(store := tmp_path / "new.zarr")
    manifest = json.loads(next(store.glob(f"_geobatch/*/{MANIFEST}")).read_bytes())
    kinds = (kind, kind.removeprefix("derived_"))
    keys = {key for one in kinds for key in documented("Places of the kind", one)}
    assert set(manifest["places"]) == {"kind"} | keys - {"grid", "table"}
