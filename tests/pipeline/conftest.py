import pytest

from tests.runtime.conftest import (  # noqa: F401
    client,
    cluster,
    gate,
    like_the_workers,
    shared_cluster,
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
