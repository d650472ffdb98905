"""Small tables for the tests of the table source and job."""

import pytest

from geobatch.sources.tables import read_points
from geobatch.sources.tables.readers import base

CLEAN = """\
id,name,lat,lon,price
1,Old Mill,40.64749,-73.97237,149.5
2,"Café, East",-33.86785,151.20732,1225.25
3,Harbour,51.5,-0.12776,80.0
"""
ROWS = {
    "lon": [-73.97237, 151.20732, -0.12776],
    "lat": [40.64749, -33.86785, 51.5],
    "valid": [True] * 3,
    "id": [1, 2, 3],
    "name": ["Old Mill", "Café, East", "Harbour"],
    "price": [149.5, 1225.25, 80.0],
}


@pytest.fixture
def save(tmp_path):
    """Write text or bytes, exactly as given, and return the path."""

    def write(content, name="points.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(save):
    return lambda content, **options: read_points(save(content), **options)


@pytest.fixture
def small_pieces(monkeypatch):
    """Cut a file of a few dozen rows into many pieces and parts."""
    monkeypatch.setattr(base, "BATCH_BYTES", 256)
    monkeypatch.setattr(base, "BATCH_ROWS", 7)
