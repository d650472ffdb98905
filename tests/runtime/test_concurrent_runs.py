"""Moments at which two runs meet, forced to happen."""

import json
import os

import pytest

import geobatch as gb
from geobatch.errors import StoreError
from geobatch.io import locate
from geobatch.io.local import LocalLocation
from geobatch.io.remote import BucketLocation
from geobatch.io.requests import StorageError
from geobatch.store import claim, receipts, writing
from geobatch.store.metadata import Root, placeholder_root
from geobatch.store.run import Run
from tests.runtime.clusters import contents

OLD, NEW = (gb.GridJob(resolution=step, features="wrap") for step in (60, 2))


@pytest.mark.parametrize("before_rename", [1, 2])
def test_a_concurrent_run_swaps_the_new_store_in_at_the_same_instant(
    out, tmp_path, monkeypatch, before_rename
):
    NEW.run(tmp_path / "clean.zarr")
    OLD.run(out)
    run = Run(
        locate(out),
        claim.beside(locate(out)),
        NEW.recipe().build_id(Root.read(locate(out)).fingerprint),
    )
    rename, renames = LocalLocation.rename, []

    def rename_after_the_other(source, target):
        renames.append(source)
        if len(renames) == before_rename:
            writing.finish(run)
        rename(source, target)

    monkeypatch.setattr(LocalLocation, "rename", rename_after_the_other)
    NEW.run(out, overwrite=True)
    assert contents(out) == contents(tmp_path / "clean.zarr")
    assert not run.store.path.exists()


def test_a_job_taken_over_as_it_commits_does_not_open_the_store(s3, monkeypatch):
    put, rival = BucketLocation._put, json.dumps(placeholder_root("f" * 32)).encode()

    def put_after_the_rival(file, data, mode):
        if b"consolidated_metadata" in bytes(data):
            put(file, rival, "overwrite")
        put(file, data, mode)

    monkeypatch.setattr(BucketLocation, "_put", put_after_the_rival)
    with pytest.raises(StoreError, match="taken over"):
        OLD.run(f"{s3.url}/out.zarr")
    assert s3.contents("out.zarr")["zarr.json"] == rival


def test_a_server_that_lets_two_writers_win_is_refused(s3, monkeypatch):
    put = BucketLocation._put
    monkeypatch.setattr(BucketLocation, "_put", lambda file, data, _: put(file, data, "overwrite"))
    with pytest.raises(StoreError, match="ignores conditional writes"):
        OLD.run(f"{s3.url}/out.zarr")
    assert not s3.contents()


def test_a_resumed_run_reads_no_receipts_and_redoes_a_lost_shard(gate, clean, s3, monkeypatch):
    monkeypatch.setattr(receipts, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(receipts, "_PAUSE_PER_SAVE", 0)
    monkeypatch.setattr("geobatch.store.run._RECEIPTS_PER_FOLDER", 4)
    gate.breaks()
    with pytest.raises(ZeroDivisionError):
        gate.job.run(url := f"{s3.url}/out.zarr")
    (gate.folder / "broken").unlink()
    locate(f"{url}/gated/c/0/1/1").delete()
    s3.requests.clear()
    gate.job.run(url)
    requests = list(s3.requests)
    assert contents(url) == clean
    assert not [path for verb, path in requests if verb == "GET" and "/receipts/" in path]
    written = [path for verb, path in requests if verb == "PUT" and "/gated/c/" in path]
    assert not [path for path in written if "/c/0/0/" in path]


@pytest.mark.parametrize("bare", [True, False])
def test_a_server_that_matches_only_bare_etags_or_none(s3, monkeypatch, bare):
    put = BucketLocation._put

    def picky(file, data, mode):
        if isinstance(mode, dict):
            if not bare or '"' in mode["e_tag"]:
                raise FileExistsError
            mode = mode | {"e_tag": f'"{mode["e_tag"]}"'}
        put(file, data, mode)

    monkeypatch.setattr(BucketLocation, "_put", picky)
    if bare:
        assert OLD.run(f"{s3.url}/out.zarr").wrap.notnull().all()
        return
    with pytest.raises(StorageError, match="rejects conditional writes"):
        OLD.run(f"{s3.url}/out.zarr")
    assert not s3.contents()


def test_a_concurrent_run_writes_into_a_folder_as_it_is_removed(tmp_path, monkeypatch):
    (receipt := locate(tmp_path / "work/receipts/0")).write(b"first")
    rmdir, late = os.rmdir, [b"late", b"later"]

    def rmdir_after_the_other(*arguments, **keywords):
        if late:
            receipt.write(late.pop())
        rmdir(*arguments, **keywords)

    monkeypatch.setattr(os, "rmdir", rmdir_after_the_other)
    locate(tmp_path / "work").delete()
    assert not late
    assert not list(tmp_path.iterdir())
