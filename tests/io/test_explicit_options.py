"""Storage options win over the environment, whole. Every address here is a server of the test."""

import json
import os
import subprocess
import sys
from functools import partial

import pytest

from geobatch.io import locate
from tests.servers import _Files, _serving

KEYS = {"access_key_id": "given-key", "secret_access_key": "given-secret"}


class Objects(_Files):
    def end_headers(self):
        self.send_header("ETag", '"1"')
        super().end_headers()


@pytest.fixture
def servers(tmp_path, monkeypatch):
    """The server that the options name, and the one that the environment does."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "bucket").mkdir()
    (tmp_path / "bucket/x").write_bytes(b"x")
    handler = partial(Objects, directory=tmp_path)
    with _serving(handler) as given, _serving(handler) as other:
        given.seen = []
        given.allows = lambda request: not given.seen.append(f"{request.path} {request.headers}")
        other.allows, given.ranges, other.ranges = lambda request: False, True, True
        for name in ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT", "AZURITE_BLOB_STORAGE_URL"):
            monkeypatch.setenv(name, other.url)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            monkeypatch.setenv(name, os.devnull)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield given, other


@pytest.fixture
def sent(servers, monkeypatch):
    """Read a file, and return the request that the right server got."""

    def read(scheme, options, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        assert locate(f"{scheme}://bucket/x", options).read() == b"x"
        assert not servers[1].requests
        return servers[0].seen.pop()

    return read


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"])
@pytest.mark.parametrize("option", ["endpoint", "endpoint_url", "aws_endpoint"])
def test_the_given_endpoint_is_used(servers, sent, option, variable):
    sent("s3", KEYS | {option: servers[0].url}, **{variable: servers[1].url})


@pytest.mark.parametrize("variable", ["AWS_SESSION_TOKEN", "AWS_TOKEN", "AWS_SKIP_SIGNATURE"])
def test_given_keys_are_used_alone_and_the_environment_is_put_back(servers, sent, variable):
    request = sent("s3", KEYS, AWS_ENDPOINT_URL=servers[0].url, **{variable: "true"})
    assert "given-key" in request
    assert "security-token" not in request
    program = f"import os; assert os.environ[{variable!r}] == 'true'"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_environment_gives_what_the_options_leave_out(servers, sent):
    login = {"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SESSION_TOKEN": "t"}
    options = {"endpoint": servers[0].url, "anon": False, "default_region": "eu-west-3"}
    request = sent("s3", options, **login, AWS_REGION="us-west-2")
    assert all(part in request for part in ("=own/", "security-token: t", "eu-west-3"))


def test_a_given_profile_brings_its_own_server_and_keys(servers, sent, tmp_path):
    lines = [f"aws_{key} = {value}" for key, value in KEYS.items()]
    (file := tmp_path / "config").write_text(
        "\n".join(["[profile own]", *lines, f"endpoint_url = {servers[0].url}"])
    )
    environment = {"AWS_ENDPOINT_URL_S3": servers[1].url, "AWS_SKIP_SIGNATURE": "true"}
    assert "given-key" in sent("s3", {"profile": "own"}, AWS_CONFIG_FILE=str(file), **environment)


def test_azure(servers, sent):
    options = {"account_name": "me", "endpoint": servers[0].url, "sas_key": "sig=given"}
    request = sent("az", options, AZURE_STORAGE_TOKEN="other", AZURE_STORAGE_USE_EMULATOR="true")
    assert "sig=given" in request
    assert "other" not in request


def test_gcs(servers, sent):
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    account |= {"gcs_base_url": servers[0].url, "disable_oauth": True}
    options = {"service_account_key": json.dumps(account), "client_options": {"allow_http": True}}
    environment = {"GOOGLE_SERVICE_ACCOUNT": os.devnull, "GOOGLE_BEARER_TOKEN": "other"}
    assert "other" not in sent("gs", options, **environment)
    options = {"bearer_token": "given", "base_url": servers[0].url}
    assert "Bearer given" in sent("gs", options, GOOGLE_SKIP_SIGNATURE="true")
