"""A passing fault is retried. A lasting one fails at once, and says why."""

import multiprocessing
import random

import obstore
import pytest

from geobatch.errors import ResourceError, SettingsError
from geobatch.io import clients, locate, requests
from geobatch.io.requests import StorageError
from tests.servers import free_port

DATA = random.Random(0).randbytes(100_000)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(clients, "FIRST_PAUSE_SECONDS", 1e-5)


@pytest.mark.parametrize("fault", [500, 503, 429, "dropped", "unanswered", "cut"])
def test_every_request_survives_a_passing_fault(s3, fault):
    s3.spoil(lambda *_: fault if len(s3.requests) % 2 else None)
    folder = locate(f"{s3.url}/certified-headers")  # words that a lasting fault has too
    (file := folder / "data").write(DATA, exclusive=True)
    with pytest.raises(FileExistsError):
        file.write(b"other", exclusive=True)
    assert (file.read(), file.read(-5), file.stat().size) == (DATA, DATA[-5:], len(DATA))
    with file.as_path() as path:
        assert path.read_bytes() == DATA
    file.update(lambda data: data[:3])
    assert file.read() == DATA[:3]
    assert (folder.children(), [info.url for info in folder.walk()]) == (["data"], [file.url])
    folder.delete()
    assert folder.children() == []


def test_a_listing_goes_on_after_a_fault_on_a_later_page(s3):
    folder, names = locate(f"{s3.url}/d"), [f"{number:04}" for number in range(1003)]
    for name in names:
        (folder / name).write(b"x")
    s3.spoil(lambda _, path: 503 if "continuation-token" in path else None)
    assert [file.url[-4:] for file in folder.walk()] == names
    assert any("continuation-token" in path for _, path in s3.requests)


def test_a_write_whose_answer_was_lost_is_told_from_a_rival_with_the_same_bytes(s3):
    s3.spoil(lambda *_: "unanswered" if len(s3.requests) == 1 else None)
    (file := locate(f"{s3.url}/x")).write(b"same", exclusive=True)
    with pytest.raises(FileExistsError):
        file.write(b"same", exclusive=True)


@pytest.mark.parametrize("exclusive", [True, False])
@pytest.mark.parametrize("status", [400, 409])  # as S3 answers a slow upload, and a rival one
def test_a_write_that_the_server_asks_for_again_is_sent_again(s3, status, exclusive):
    s3.spoil(lambda *_: status if len(s3.requests) == 1 else None)
    (file := locate(f"{s3.url}/x")).write(b"x", exclusive=exclusive)
    assert file.read() == b"x"


def test_a_refusal_is_not_retried(s3):
    s3.spoil(lambda *_: 403)
    with pytest.raises(StorageError, match=r"s3:.*x is denied \(403 Forbidden: Refused"):
        locate(f"{s3.url}/x").write(b"x")
    assert len(s3.requests) == 1


def test_a_server_that_stays_down_is_given_up_on(s3):
    s3.spoil(lambda *_: 503)
    with pytest.raises(StorageError, match=r"failed \(503 Service Unavailable"):
        locate(f"{s3.url}/x").read()
    assert len(s3.requests) == 12


def test_only_a_server_that_has_worked_is_waited_for(s3, monkeypatch):
    patience = []

    def record(*arguments, patient):
        patience.append(patient)
        return clients.client_for(*arguments, patient=patient)

    monkeypatch.setattr(requests, "client_for", record)
    options = s3.options | {"endpoint": f"http://127.0.0.1:{free_port()}"}
    with pytest.raises(StorageError, match=r"failed \(Connection refused"):
        locate(f"{s3.url}/x", options).read()
    assert patience == [False, False]
    (file := locate(f"{s3.url}/x")).write(b"x")
    s3.spoil(lambda *_: 503 if len(s3.requests) < 10 else None)
    assert file.read() == b"x"
    assert patience[-2:] == [False, True]


def test_a_missing_bucket_is_named(s3):
    missing = locate(f"{s3.url}-missing/x")
    for action in (missing.read, missing.children, lambda: missing.write(b"x")):
        with pytest.raises(StorageError, match=r"bucket of s3://.*-missing/x does not exist"):
            action()


def test_a_misspelt_option_is_named(s3):
    with pytest.raises(SettingsError, match="regoin"):
        locate(f"{s3.url}/x", {"regoin": "us-east-1"}).read()


def _read_in_child(file):
    with pytest.raises(ResourceError, match="spawn"):
        file.read()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fails_instead_of_hanging(s3):
    (file := locate(f"{s3.url}/x")).write(b"x")
    child = multiprocessing.get_context("fork").Process(target=_read_in_child, args=[file])
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


def test_a_listing_in_no_order_is_never_resumed_from_its_last_key(s3, monkeypatch):
    class Shuffled:
        def list(self, *_, **__):
            yield [{"path": key, "size": 1, "e_tag": "1"} for key in ("d/c", "d/b")]
            raise obstore.exceptions.GenericError("connection closed")

    monkeypatch.setattr(requests, "client_for", lambda *_, **__: Shuffled())
    with pytest.raises(ConnectionError, match="broke off"):
        list(locate(f"{s3.url}/d").walk())
