import pytest

from geobatch.readers import base
from geobatch.readers.table.source import read_points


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
