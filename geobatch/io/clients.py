"""One obstore client for each bucket or web site, made from the options and the environment."""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from geobatch.errors import ResourceError, SettingsError, import_extra
from geobatch.io.credentials import Credentials

BUCKET_SCHEMES: dict[str, Any] = {
    **dict.fromkeys(("s3", "s3a"), S3Store),
    **dict.fromkeys(("gs", "gcs"), GCSStore),
    **dict.fromkeys(("az", "azure", "abfs", "abfss"), AzureStore),
}

FIRST_PAUSE_SECONDS = 0.05
_RETRIES = 5

# s3fs's names, which users of xarray and pandas already have in their code.
_S3FS_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "endpoint_url": "endpoint",
    "region_name": "region",
    "anon": "skip_signature",
    "requester_pays": "request_payer",
}
_AWS_SOURCES = re.compile(
    "access_key_id|skip_signature|credential_provider|web_identity|container_credentials", re.I
)
# Settings that make sense only together, by their names as options and in the environment.
_SERVER = re.compile(
    "(?<!metadata_)(?<!msi_)(?<!identity_)endpoint(_url(_s3)?)?$|base_url|use_emulator", re.I
)
_LOGIN = re.compile(
    "(access|account|master|sas)_key|secret|token|credential(s|_provider|_type)|service_account"
    "|skip_signature|use_azure_cli",
    re.I,
)
_REGION = re.compile("region", re.I)

_reading_environment = threading.Lock()


def client_for(root: str, options: Credentials, *, patient: bool = False) -> Any:
    """Return an obstore store that retries for a few seconds or, if `patient`, for a minute."""
    if _first_process() != os.getpid():  # obstore's threads are gone, so it would hang
        raise ResourceError(
            f"{root} cannot be read in a forked process once its parent has used a URL. "
            'Start processes with "spawn", as in DataLoader(multiprocessing_context="spawn").'
        )
    names = (name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_")))
    environment = Credentials({name: os.environ[name] for name in names})
    return _connect(root, options, environment, FIRST_PAUSE_SECONDS * (80 if patient else 1))


@cache
def _first_process() -> int:
    return os.getpid()


@lru_cache(maxsize=64)
def _connect(root: str, options: Credentials, environment: Credentials, pause: float) -> Any:
    scheme, _, place = root.partition("://")
    config = dict(options)
    # obstore's own limit of 30 s for a whole request is too short for a shard on a slow link.
    client: Any = {"timeout": "12h", "read_timeout": "3min"} | config.pop("client_options", {})
    # Pauses triple at most, up to 15 s. The limit in time ends the wait for a silent address.
    backoff = {"init_backoff": timedelta(seconds=pause), "base": 3}
    limit = timedelta(seconds=5 + 40 * pause)
    retries = {"max_retries": _RETRIES, "backoff": backoff, "retry_timeout": limit}
    config.pop("retry_config", None)
    common = {"client_options": client, "retry_config": retries}
    try:
        if (kind := BUCKET_SCHEMES.get(scheme)) is S3Store:
            config = _s3_config(root, config, environment)
        addresses = map(str, [root, *config.values(), *environment.values()])
        client.setdefault("allow_http", any(one.startswith("http://") for one in addresses))
        if kind is None:
            return _web_store(root, config, common)
        url = f"gs://{place}" if kind is GCSStore else root
        with _environment_yielding_to(config, environment):
            return kind.from_url(url, **common, **config)
    except SettingsError:
        raise
    except (BaseError, TypeError, ValueError) as error:
        cause = options.conceal(str(error).partition("\n")[0])
    # Outside the handler, so that no traceback chains the error that was not concealed.
    raise SettingsError(f"{root} cannot be reached with these storage options: {cause}")


@contextmanager
def _environment_yielding_to(config: Mapping[str, Any], environment: Credentials) -> Iterator[None]:
    """Hide the environment's server, login or region while the options give one of their own.

    obstore always merges the two, and an option cannot unset a variable. `os.environ` stays as
    it is, so Python code in other threads sees no change.
    """
    # Azure's credential_type only chooses among the logins that there are.
    given = [key for key, value in config.items() if _is_set(value) and "_type" not in key]
    groups = [group for group in (_SERVER, _LOGIN, _REGION) if any(map(group.search, given))]
    hidden = [name for name in environment if any(group.search(name) for group in groups)]
    with _reading_environment:
        try:
            for name in hidden:
                os.unsetenv(name)
            yield
        finally:
            for name in os.environ.keys() & hidden:
                os.putenv(name, os.environ[name])


def _is_set(value: Any) -> bool:
    return bool(value) and str(value).lower() not in ("false", "0", "no", "n", "off")


def _web_store(root: str, config: Mapping[str, Any], common: dict[str, Any]) -> HTTPStore:
    """Leave out the options that are meant for a bucket in the same job."""
    headers = dict(config.get("headers", {}))
    if login := config.get("authorization_token"):
        headers["Authorization"] = login
    if headers:
        common["client_options"]["default_headers"] = headers
    url = re.sub("://[^/]*@", "://", root, count=1)
    if url != root and "query" not in config:
        raise ValueError("its query string is never stored. Give the whole URL again.")
    return HTTPStore(f"{url}?{config['query']}" if "query" in config else url, **common)


def _s3_config(root: str, given: dict[str, Any], environment: Credentials) -> dict[str, Any]:
    given |= given.pop("client_kwargs", {})
    config = {_S3FS_NAMES.get(key, key): value for key, value in given.items() if value is not None}
    config.pop("headers", None)
    profile = config.pop("profile", None)
    sources = (key for key, value in {**environment, **config}.items() if _is_set(value))
    if not profile and any(map(_AWS_SOURCES.search, sources)):
        return config
    files = (
        environment.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        environment.get("AWS_CONFIG_FILE", "~/.aws/config"),
    )
    if profile or any(Path(file).expanduser().is_file() for file in files):
        found = _profile_config(profile)
        if any(map(_SERVER.search, config)):  # obstore has several names for it
            found.pop("endpoint", None)
        return found | config
    # obstore does not know this variable of the AWS tools.
    if environment.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
        raise SettingsError(no_credentials(root))
    return config


def _profile_config(profile: str | None) -> dict[str, Any]:
    """obstore does not read ~/.aws, where `aws configure` and `aws sso login` keep a profile."""
    boto3 = import_extra("boto3", extra="aws")
    from botocore.exceptions import BotoCoreError
    from botocore.session import get_session
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = boto3.Session(botocore_session=(core := get_session()), profile_name=profile)
        # botocore renews a token only in its last 15 minutes, so it may have no longer to live.
        provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
        endpoint = session.client("s3").meta.endpoint_url
        # botocore prefers the environment's server even to that of a profile named in the options.
        if profile and "services" not in (named := core.get_scoped_config()):
            endpoint = named.get("endpoint_url", endpoint)
    except BotoCoreError as error:
        raise ValueError(error) from None
    own = {} if urlsplit(endpoint).netloc.endswith(".amazonaws.com") else {"endpoint": endpoint}
    return {"credential_provider": provider, **own}


def no_credentials(url: str) -> str:
    return (
        f"No credentials were found for {url}. Give them in the environment or in "
        "storage_options; for a public bucket, set skip_signature (as in AWS_SKIP_SIGNATURE=true)."
    )
