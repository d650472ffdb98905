"""Every example in the manual runs, and gives the value that its comment says."""

import ast
import os
import re
import runpy
import shlex
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from geobatch.encoders.base import registry
from tests.maps import Map, square
from tests.runtime.clusters import running_cluster

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)```(python|sh)\n(.*?)```", re.S)


def test_the_parameter_tables_are_current():
    page = runpy.run_path(str(ROOT / "docs/scripts/encoders.py"))["page"]()
    assert (ROOT / "docs/encoders.md").read_text("utf-8") == page, "Run docs/scripts/encoders.py."


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """A folder with the inputs that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "pipelines", "pipelines")
    rows = np.random.default_rng(0).uniform((-74.2, 40.5, 50), (-73.7, 40.9, 300), (200, 3))
    pd.DataFrame(rows, columns=["longitude", "latitude", "price"]).to_csv("listings.csv")
    Path("fixes.csv").write_text("a,1000,4.9,52.37\na,9000,4.901,52.37\n")
    fix = '<trkpt lon="4.90{0}" lat="52.37"><time>2024-01-01T00:0{0}:00Z</time></trkpt>'
    track = f"<trk><trkseg>{''.join(map(fix.format, range(3)))}</trkseg></trk>"
    Path("walk.gpx").write_text(f'<?xml version="1.0"?><gpx version="1.1">{track}</gpx>')
    vaduz = Map()
    for step in range(10):
        vaduz.way(square(-900 + 80 * step, 500, 60), landuse="meadow")
    vaduz.write(tmp_path / "liechtenstein.osm.pbf")
    known = set(registry)
    yield
    for name in set(registry) - known:
        del registry[name]
    plt.close("all")


def with_claims_checked(code):
    """Turn `expression  # value` into an assertion."""

    def check(line):
        with suppress(SyntaxError, ValueError):
            ast.parse(line[1], mode="eval")
            ast.literal_eval(line[2].replace("nan", "0"))
            return f"same(({line[1]}), ({line[2]}))"
        return line[0]

    return re.sub(r"(?m)^(\S.*?)  +# (.*?)(: [a-z ]+)?$", check, code)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda page: page.stem,
)
def test_the_examples(page, users_files, tmp_path, cli, request):
    text = page.read_text("utf-8")
    names = {"same": np.testing.assert_equal, "nan": np.nan, "__name__": __name__}
    with ExitStack() as cleanup:
        if "tcp://scheduler:8786" in text:
            bucket = request.getfixturevalue("s3")
            cluster = cleanup.enter_context(running_cluster(tmp_path / "cluster"))
            keys = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
            cluster.add_worker(setup=f"import os; os.environ.update({keys})")
            with cluster.client(workers=1) as client:
                text = text.replace("tcp://scheduler:8786", client.scheduler.address)
            text = text.replace("s3://bucket", bucket.url)
        for language, code in EXAMPLE.findall(text):
            if language == "python":
                exec(with_claims_checked(code), names)
            for line in re.findall(r"(?m)(?:^|&& )geobatch (.*)", code * (language == "sh")):
                status, _, messages = cli(*shlex.split(line, comments=True))
                assert status == 0, messages
