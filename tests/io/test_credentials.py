"""Credentials are found where people keep them, and show up nowhere."""

import base64
import pickle
import traceback

import pytest
import zarr

import geobatch as gb
from geobatch.errors import GeobatchError, SettingsError
from geobatch.io import Credentials, absolute, clients, credentials, locate
from tests.servers import ACCESS_KEY, SECRET_KEY

MASK = '{"type": "Polygon", "coordinates": [[[0, 0], [90, 0], [90, 60], [0, 60], [0, 0]]]}'


@pytest.fixture
def no_keys(s3, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)


def failure(action):
    """Return all that Python would print about the error."""
    with pytest.raises(GeobatchError) as raised:
        action()
    return "".join(traceback.format_exception(raised.value.with_traceback(None)))


def test_options_are_taken_in_obstores_spelling_in_s3fss_and_for_each_bucket(s3, no_keys):
    s3fs = {
        "key": ACCESS_KEY,
        "secret": SECRET_KEY,
        "client_kwargs": {"endpoint_url": s3.proxy.url},
    }
    scoped = {s3.url: s3.options, s3.url[:-1]: {"wrong": 1}, "account_name": "for azure"}
    for number, options in enumerate((s3.options, s3fs, scoped)):
        locate(f"{s3.url}/{number}", options).write(b"x")
    assert s3.contents() == dict.fromkeys("012", b"x")


def test_a_profile_is_read(s3, no_keys, tmp_path, monkeypatch):
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}"
    (tmp_path / "credentials").write_text(f"[work]\n{keys}\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    locate(f"{s3.url}/x").write(b"x")
    assert s3.contents() == {"x": b"x"}
    assert "play" in failure(locate(f"{s3.url}/x", {"profile": "play"}).read)


def test_without_credentials_nothing_is_sent(s3, no_keys):
    assert "No credentials were found" in failure(locate(f"{s3.url}/x").read)
    assert not s3.requests


@pytest.mark.parametrize("fault", [400, 403])
def test_an_error_shows_no_key(s3, fault):
    s3.spoil(lambda *_: fault)
    file = locate(f"{s3.url}/x", s3.options)
    through_zarr = failure(lambda: zarr.open_group(file.zarr_store(), mode="r"))
    shown = (
        through_zarr
        + failure(file.children)
        + failure(file.read)
        + repr(file)
        + repr(Credentials(s3.options))
    )
    assert str(fault) in shown
    assert not any(secret in shown for secret in (ACCESS_KEY, SECRET_KEY, "Signature"))


@pytest.mark.parametrize(
    "url",
    [
        "s3://user:hunter2@bucket/x",
        "s3://user:hun/ter2@bucket/x",
        "az://container/x?sv=2024&sig=hunter2",
        "https://user:hun/ter2@127.0.0.1/x",
    ],
)
def test_a_secret_that_cannot_be_taken_out_of_a_url_is_refused_unquoted(url):
    assert "ter2" not in failure(lambda: absolute(url))


def test_urls_are_the_same_when_signed_again_and_differ_when_they_choose_another_file():
    site = "https://127.0.0.1/points.csv"
    assert absolute(f"{site}?X-Amz-Date=1&X-Amz-Signature=a") == site
    assert absolute(f"{site}?id=1&sig=a") == absolute(f"{site}?id=1&sig=b")
    assert absolute(f"{site}?id=1") != absolute(f"{site}?id=2")
    assert absolute(absolute(f"{site}?id=1")) == absolute(f"{site}?id=1")
    for kept in ("abfs://files@account.dfs.core.windows.net/x", "s3://bucket/part-?.csv"):
        assert absolute(kept) == kept


def test_a_signed_url_with_a_password_is_read_and_never_stored(http_server, tmp_path, monkeypatch):
    (tmp_path / "mask.geojson").write_text(MASK)
    login = base64.b64encode(b"ann:hunter@2").decode()
    http_server.allows = lambda request: (
        request.headers["Authorization"] == f"Basic {login}"
        and request.path.endswith("?apikey=hunter3&sig=hunter%2F4")
    )
    url = http_server.url.replace("//", "//ann:hunter%402@") + "/mask.geojson"
    job = gb.GridJob(resolution=30, features="wrap", mask=f"{url}?apikey=hunter3&sig=hunter%2F4")
    assert job.run(tmp_path / "out.zarr").wrap.notnull().any()
    stored = b"".join(f.read_bytes() for f in (tmp_path / "out.zarr").rglob("*") if f.is_file())
    shown = stored.decode("latin-1") + repr(job) + failure(locate(f"{url}?sig=hunter5").read)
    assert "hunter" not in shown
    assert login not in shown

    sent = pickle.dumps(Credentials().covering([job.mask]))
    monkeypatch.setattr(credentials, "_taken_from_urls", {})  # as in another process
    assert locate(job.mask, pickle.loads(sent)).read() == MASK.encode()
    with pytest.raises(SettingsError, match="Give the whole URL again"):
        locate(job.mask).read()


def test_a_profiles_endpoint_is_used(s3, no_keys, tmp_path, monkeypatch):
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}"
    (tmp_path / "config").write_text(f"[profile own]\n{keys}\nendpoint_url = {s3.proxy.url}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    store = clients.client_for(s3.url, Credentials({"profile": "own"}))
    assert store.config["endpoint"] == s3.proxy.url  # before anything is sent elsewhere
    locate(f"{s3.url}/x", {"profile": "own"}).write(b"x")
    assert s3.contents() == {"x": b"x"}
